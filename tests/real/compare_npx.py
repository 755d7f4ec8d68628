"""Compares published npx servers with and without mcptop: tools, argv, cwd and environment.

`python -m tests.real.compare_npx [--npm npm-10] [SERVER...]` opens each npx server of `install.py`
bare, and then through `mcptop run` on each back end, with no network but loopback. It exits 1 if
anything differs but MCPTOP_GENERATION, or if an `npm exec` stays. It needs Linux.
"""

import argparse
import json
import sys

import psutil

from benchmarks import real_servers, scripted_host
from tests.real import install, namespace, tools
from tests.support import leftovers
from tests.support.fixtures import mcptop_argv
from tests.support.sandbox import Sandbox
from tests.support.waiting import until
from tests.support.wire import result_of

NPMS = ("npm-10", "npm-11")
BACKENDS = ("linux", "portable")
ARGUMENTS = dict.fromkeys(install.NPX_SERVERS, ()) | {
    "server-filesystem": (".",),
    "figma": ("--stdio",),
    "repomix": ("--mcp",),
    "supabase": ("--features", "database"),
    "xcodebuildmcp": ("mcp",),
    "playwright": ("--headless", "--isolated"),
    "chrome-devtools": ("--no-usage-statistics", "--no-performance-crux"),
    "mcp-remote": (f"{real_servers.REMOTE}/mcp",),
}
ACCOUNTS = {
    "figma": {"FIGMA_API_KEY": "made-up"},
    "firecrawl": {"FIRECRAWL_API_KEY": "made-up"},
    "gitlab": {"GITLAB_PERSONAL_ACCESS_TOKEN": "made-up", "GITLAB_API_URL": "http://127.0.0.1:9"},
    "server-slack": {"SLACK_BOT_TOKEN": "made-up", "SLACK_TEAM_ID": "T0"},
    "supabase": {"SUPABASE_ACCESS_TOKEN": "made-up"},
    "tavily": {"TAVILY_API_KEY": "made-up"},
}


def observe(sandbox, argv, env):
    """Opens a server and ends it. Returns what is compared, its tree's MiB, and its npms."""
    client = sandbox.wire(argv, env=env)
    result_of(client.request("initialize", scripted_host.HANDSHAKE, timeout=120))
    client.notify("notifications/initialized")
    listed = result_of(client.request("tools/list", timeout=120))["tools"]
    first = psutil.Process(client.process.pid)
    tree = [first, *first.children(recursive=True)]
    # The oldest process that npm's variables have reached is the shell that runs the server.
    shell = next(each for each in tree if each.environ().get("npm_lifecycle_event") == "npx")
    # dash stays as the server's parent, and bash becomes the server.
    server = shell.children()[0] if shell.name() == "sh" else shell
    variables = server.environ()
    variables.pop("MCPTOP_GENERATION", None)
    # Only the caller sets this one, to choose a back end.
    assert variables.pop("MCPTOP_BACKEND", None) == env.get("MCPTOP_BACKEND")
    facts = {
        "tools": sorted(json.dumps(tool, sort_keys=True) for tool in listed),
        "argv": [shell.cmdline(), server.cmdline()],
        "cwd": server.cwd(),
        "environment": variables,
    }
    size = sum(each.memory_full_info().pss for each in tree) / 2**20
    npms = sum(" ".join(each.cmdline()).startswith("npm exec") for each in tree)
    client.close()
    leftovers.kill_all(lambda: [each for each in tree if leftovers.is_live(each.pid)])
    return facts, size, npms


def compare(npm, names):
    """Prints a line for each server and back end, and returns how many of the lines are faults."""
    with Sandbox() as sandbox:
        tools.furnish(sandbox.home)
        env = tools.bare_env(sandbox, PATH=f"{tools.node_modules(npm) / '.bin'}:{tools.PATH}")
        if "mcp-remote" in names:
            serve_remote(sandbox, env)

        def observe_all(variables, prefix=lambda name: ()):
            for name in names:
                argv = [*prefix(name), *tools.server(name, *ARGUMENTS[name])]
                yield name, observe(sandbox, argv, env | variables | ACCOUNTS.get(name, {}))

        bare, faults = dict(observe_all({})), 0
        for backend in BACKENDS:
            variables = {"MCPTOP_BACKEND": backend}
            supervisor = sandbox.serve(env=env | variables)
            wrapped = observe_all(variables, lambda name: mcptop_argv("run", "--name", name, "--"))
            for name, (facts, size, npms) in wrapped:
                expected, bare_size, bare_npms = bare[name]
                wrong = [f"other {key}" for key in expected if facts[key] != expected[key]]
                if (bare_npms, npms) != (1, 0):
                    wrong.append(f"{npms} npm exec, and {bare_npms} bare")
                faults += bool(wrong)
                figures = f"{len(facts['tools'])} tools, {size:.0f} MiB against {bare_size:.0f}"
                print(npm, backend, name, f"{figures}:", ", ".join(wrong) or "same", flush=True)
            supervisor.terminate()
            supervisor.wait()
        if not faults:
            # The sandbox would print this log.
            (sandbox.path / "serve.log").unlink()
        return faults


def serve_remote(sandbox, env):
    """Starts the server that mcp-remote leads to."""
    script = sandbox.path / "sums.py"
    script.write_text(real_servers.FASTMCP_SERVER)
    program = install.UV_TOOLS / "fastmcp-slim/bin/fastmcp"
    argv = [program, "run", script, "-t", "http", "--port", real_servers.PORT, "--no-banner"]
    sandbox.spawn([*argv, "--log-level", "ERROR"], env=env)
    until(real_servers.remote_answers, "the remote server", 120)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.real.compare_npx", description=__doc__)
    parser.add_argument("--npm", choices=NPMS, help="only this release of npm")
    parser.add_argument("servers", nargs="*", metavar="SERVER", help=", ".join(ARGUMENTS))
    args = parser.parse_args()
    names, npms = args.servers or list(ARGUMENTS), [args.npm] if args.npm else NPMS
    if failure := install.main([*names, *npms, "fastmcp"]):
        return failure
    namespace.isolate()
    faults = sum(compare(npm, names) for npm in npms)
    print(f"{faults} of {len(names) * len(npms) * len(BACKENDS)} runs differ from the bare one.")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
