"""Which popular servers sleep when nothing calls them, and why each of the others stays awake.

A scripted host opens each server through `mcptop run`, one after another, with no config and no
network. Accounts and tokens are made up, and mcp-remote leads to a server on loopback. Two minutes
after the last opening, `status --json` says which are asleep. Each back end has a run of its own.
"""

import json
import subprocess
import time

from benchmarks import fleet_figures
from benchmarks.bench import MCPTOP, scratch
from benchmarks.errors import BenchmarkError
from benchmarks.report import Row
from tests.real import install, tools

WAIT = 2 * fleet_figures.UNUSED_TIMEOUT
"""A server with a slow heartbeat has time to fall asleep by mistake."""
NOWHERE = "http://127.0.0.1:9"
ARGUMENTS = {
    "server-everything": (),
    "server-filesystem": (".",),
    "mcp-server-time": (),
    "mcp-server-git": (),
    "context-mode": (),
    **dict.fromkeys(install.SURVEY_NPX | install.SURVEY_UVX, ()),
    "figma": ("--stdio",),
    "repomix": ("--mcp",),
    "supabase": ("--features", "database"),
    "xcodebuildmcp": ("mcp",),
    "basic-memory": ("mcp",),
    "mcp-server-motherduck": ("--db-path", ":memory:", "--read-write"),
    "mcp-server-sqlite": ("--db-path", "survey.db"),
    "serena-agent": ("start-mcp-server", "--open-web-dashboard", "false"),
}
ACCOUNTS = {
    "figma": {"FIGMA_API_KEY": "made-up"},
    "firecrawl": {"FIRECRAWL_API_KEY": "made-up"},
    "gitlab": {"GITLAB_PERSONAL_ACCESS_TOKEN": "made-up", "GITLAB_API_URL": NOWHERE},
    "server-slack": {"SLACK_BOT_TOKEN": "made-up", "SLACK_TEAM_ID": "T0"},
    "supabase": {"SUPABASE_ACCESS_TOKEN": "made-up"},
    "tavily": {"TAVILY_API_KEY": "made-up"},
    "mcp-atlassian": {"JIRA_URL": NOWHERE, "JIRA_PERSONAL_TOKEN": "made-up"},
}
SERVERS = (*fleet_figures.SERVERS, *ARGUMENTS)


def commands(bench):
    found = fleet_figures.furnish(bench)
    for name, arguments in ARGUMENTS.items():
        variables = [f"{key}={value}" for key, value in ACCOUNTS.get(name, {}).items()]
        found[name] = ["env", *variables, *tools.server(name, *arguments)]
    return found


def survey(backend):
    """Why each server is awake, or None for one that sleeps."""
    with scratch() as bench:
        bench.env["MCPTOP_BACKEND"] = backend
        servers = commands(bench)
        fleet_figures.serve_remote(bench, servers["fastmcp"])
        for name, argv in servers.items():
            fleet_figures.Terminal(bench, {name: [MCPTOP, "run", "--name", name, "--", *argv]})
        time.sleep(WAIT)
        status = bench.spawn([MCPTOP, "status", "--json"], stdout=subprocess.PIPE)
        listed = {each["name"]: each for each in json.loads(status.communicate()[0])["servers"]}
        return {name: why_awake(listed[name]) for name in servers}


def why_awake(server):
    [instance] = server["instances"]
    latest = max(server["generations"], key=lambda generation: generation["number"])
    if instance["awake_because"] is None and latest["cause"] != "slept":
        raise BenchmarkError(f"{server['name']} has ended: {latest['reason']}")
    return instance["awake_because"]


def sleep(options):
    for backend in ("linux", "portable"):
        reasons = survey(backend)
        awake = {name: reason for name, reason in reasons.items() if reason}
        asleep = len(reasons) - len(awake)
        measure, is_met = f"Unused servers that sleep, {backend}", asleep >= 0.75 * len(reasons)
        yield Row(measure, "three quarters", f"{asleep} of {len(reasons)}", is_met)
        for name, reason in awake.items():
            yield Row("", "", f"{name} {reason}", None)
