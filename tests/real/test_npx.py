"""npm chooses what an npx server runs and then exits, and the server cannot tell.

Real npm installs a small package from a registry on loopback. `bare` starts the same command
without mcptop, and is the measure for everything that the server can see.
"""

import json
import shutil
import signal
from contextlib import suppress
from functools import partial

import psutil
import pytest

from benchmarks.usage import MIB, pss
from mcptop.control import memory
from tests.real import registry, tools
from tests.real.registry import PACKAGE, Registry
from tests.support.fixtures import entry, mcptop_argv, records
from tests.support.signals import kill
from tests.support.waiting import until
from tests.support.wire import result_of

pytestmark = pytest.mark.real

NPX = ("npx", "-y", PACKAGE)
SLEEPY = {"idle_timeout": 0.3, "unused_timeout": "off", "stateless": True}
both_npms = pytest.mark.parametrize("user", ["npm-10", "npm-11"], indirect=True)


class User:
    """A home with one release of npm, an empty cache and a project folder."""

    def __init__(self, sandbox, npm):
        self.sandbox, self.registry = sandbox, Registry(sandbox)
        self.project, self.bin = sandbox.path / "project", sandbox.path / "bin"
        self.project.mkdir()
        self.bin.mkdir()
        for name in ("npm", "npx"):
            (self.bin / name).symlink_to(tools.node_modules(npm) / f"npm/bin/{name}-cli.js")
        (sandbox.home / ".npmrc").write_text(
            f"registry={self.registry.url}\naudit=false\nupdate-notifier=false\nlogs-max=100\n"
        )
        self.env = tools.bare_env(sandbox, PATH=f"{self.bin}:{tools.PATH}", LANG="C.UTF-8")
        self.env["MCPTOP_BACKEND"] = sandbox.env.get("MCPTOP_BACKEND", "")

    def start(self, argv, **variables):
        return self.sandbox.wire(argv, env=self.env | variables, cwd=self.project)

    def wrap(self, argv=NPX, name="notes", **variables):
        return self.start(mcptop_argv("run", "--name", name, "--", *argv), **variables)

    def bare(self, argv=NPX, **variables):
        """Returns the facts of a server that runs without mcptop."""
        client = self.start(argv, **variables).open()
        found = facts(client)
        client.close()
        assert client.process.wait(30) == 0
        return found

    def serve(self, **defaults):
        self.sandbox.write_config(defaults=defaults)
        return self.sandbox.serve(env=self.env, cwd=self.project)

    def wait_for_sleep(self):
        def is_asleep():
            generations = self.sandbox.server("notes").generations
            return all(each.state == "ended" for each in generations)

        until(is_asleep, "the server to sleep")

    def clear_cache(self):
        shutil.rmtree(self.sandbox.home / ".npm/_npx")

    @property
    def npm_runs(self):
        """npm begins a log each time that it starts."""
        return len(list(self.sandbox.home.glob(".npm/_logs/*-debug-0.log")))

    @property
    def installs(self):
        return records(self.sandbox.home / "installs")

    @property
    def live_npms(self):
        found = []
        for process in self.sandbox.descendants():
            with suppress(psutil.Error):
                if " ".join(process.cmdline()).startswith("npm exec"):
                    found.append(process)
        return found


@pytest.fixture
def user(sandbox, request):
    """npm 10 is the default, since it has no lock of its own."""
    return User(sandbox, getattr(request, "param", "npm-10"))


def unmarked(facts):
    facts["env"].pop("MCPTOP_GENERATION", None)
    return facts


def facts(client):
    return unmarked(json.loads(client.text("facts")))


def begin_opening(client):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test"}}
    return client.begin("initialize", hello)


@both_npms
def test_a_first_install_and_its_server_see_what_they_see_bare(user, backend):
    user.registry.publish("1.0.0", install_script=True)
    argv = [*NPX, "two words", "", "it's $HOME `id`", "ü\n"]
    variables = {"my-key": "a=b\nc", "EMPTY": "", "LARGE": "x" * 100_000}
    expected = user.bare(argv, **variables)
    user.clear_cache()
    user.serve()

    assert facts(user.wrap(argv, **variables).open()) == expected
    assert expected["argv"][2:] == argv[3:]
    bare_install, install = map(unmarked, user.installs)
    assert install == bare_install
    assert user.live_npms == []


@both_npms
def test_a_wake_does_without_npm_until_latest_has_moved_or_the_cache_is_cleared(user, backend):
    user.registry.publish("1.0.0")
    user.serve(**SLEEPY)
    argv = ["npx", "-y", f"{PACKAGE}@latest"]
    client = user.wrap(argv).open()
    first = facts(client)
    user.registry.publish("2.0.0")
    user.wait_for_sleep()
    assert (facts(client), first["version"], user.npm_runs) == (first, "1.0.0", 1)

    # An opening asks the registry, and npm upgrades the cached copy in place.
    assert facts(user.wrap(argv).open()) == first | {"version": "2.0.0"}
    user.wait_for_sleep()
    assert (facts(client)["version"], user.npm_runs) == ("2.0.0", 3)

    user.wait_for_sleep()
    user.clear_cache()
    assert (facts(client)["version"], user.npm_runs) == ("2.0.0", 4)
    assert {each.cause for each in user.sandbox.server("notes").generations} <= {"slept", None}


@both_npms
def test_a_projects_own_copy_runs_through_the_users_script_shell(user, backend):
    user.registry.publish("1.0.0")
    copy = user.project / "node_modules" / PACKAGE
    copy.mkdir(parents=True)
    (copy / "package.json").write_text(json.dumps(registry.manifest("0.1.0")))
    (copy / "server.cjs").write_bytes(registry.PROGRAM.read_bytes())
    (copy / "server.cjs").chmod(0o755)
    (copy.parent / ".bin").mkdir()
    (copy.parent / ".bin" / PACKAGE).symlink_to(copy / "server.cjs")
    shell = user.bin / "own-shell"
    shell.write_text('#!/bin/sh\nexport OWN_SHELL=yes\nexec /bin/sh "$@"\n')
    shell.chmod(0o755)
    (user.project / ".npmrc").write_text(f"script-shell={shell}\n")
    variables = {"NODE_OPTIONS": "--no-deprecation"}
    user.serve()

    found = facts(user.wrap(**variables).open())
    assert (found["version"], found["env"]["OWN_SHELL"]) == ("0.1.0", "yes")
    assert user.live_npms == []
    assert found == user.bare(**variables)


@both_npms
def test_a_failing_npm_gives_its_own_words_and_exit_code(user, backend):
    bare = user.start(NPX)
    assert bare.process.wait(60) == 1
    user.serve(max_crashes=1)
    client = user.wrap()

    assert "exit 1: npm error" in client.initialize()["error"]["message"]
    words = [line for line in bare.stderr().splitlines() if "404" in line]
    assert words
    until(lambda: set(words) <= set(client.stderr().splitlines()), "npm's words")


@pytest.mark.parametrize("kind", ["pooled", "shared", "private"])
def test_every_kind_of_server_leaves_npm_and_wakes_without_it(user, kind):
    user.registry.publish("1.0.0")
    if kind == "pooled":
        user.serve(pool="project", **SLEEPY)
        connect = user.wrap
    else:
        # A shared server sleeps only if it is lazy.
        keys = {"lazy": True} if kind == "shared" else {"share": False}
        user.sandbox.write_config([entry("notes", NPX, **keys)], defaults=SLEEPY)
        connect = partial(user.start, mcptop_argv("connect", "notes"))
    client = connect().open()
    first = facts(client)
    assert user.live_npms == []
    user.wait_for_sleep()
    runs = user.npm_runs
    assert (facts(client), user.npm_runs) == (first, runs)

    user.wait_for_sleep()
    user.registry.publish("2.0.0")
    assert facts(connect().open())["version"] == "2.0.0"


@pytest.mark.linux
def test_the_saving_counts_npm_and_mcptop_itself_and_is_never_overstated(user, backend):
    user.registry.publish("1.0.0")
    others = set(user.sandbox.descendants())

    def held():
        return sum(pss(process.pid) for process in set(user.sandbox.descendants()) - others) * MIB

    bare = [user.start(NPX).open() for _ in range(3)]
    without = held()
    for client in bare:
        client.close()
        client.process.wait(30)
    user.serve(stateless=True)
    clients = [user.wrap().open() for _ in bare]

    npms = [instance.saved for instance in user.sandbox.server("notes").instances]
    assert all(10 * MIB < size < 40 * MIB for size in npms) and len(npms) == 3
    user.sandbox.run("sleep")
    status = user.sandbox.status()
    assert status.supervisor.footprint == pytest.approx(held(), rel=0.15)
    assert all(each.saved > max(npms) + MIB for each in status.servers[0].instances)
    assert 0 < memory.saved(status) < without - held()

    runs = user.npm_runs
    facts(clients[0])
    assert (user.sandbox.server("notes").instances[0].saved, user.npm_runs) == (npms[0], runs)


def test_npm_leaves_a_server_that_has_no_supervisor(user):
    user.registry.publish("1.0.0")
    argv = ["env", "KEY=value", "npm", "exec", "--yes", "--", PACKAGE]
    (user.sandbox.path / "file").touch()
    variables = {"MCPTOP_HOME": str(user.sandbox.path / "file/state"), "NODE_OPTIONS": ""}
    client = user.wrap(argv, **variables).open()

    assert "runs contained, but is not restarted" in client.stderr()
    assert user.live_npms == []
    assert facts(client) == user.bare(argv, **variables)
    client.begin_call("crash")
    assert client.process.wait(30) == 7


def test_npm_decides_again_after_a_crash_and_a_restart(user):
    user.registry.publish("1.0.0")
    user.serve(**SLEEPY)
    client = user.wrap().open()
    user.registry.publish("2.0.0")
    assert "exit 7" in client.call("crash")["error"]["message"]
    assert facts(client)["version"] == "2.0.0"

    user.wait_for_sleep()
    user.registry.publish("3.0.0")
    assert user.sandbox.run("restart", "notes").returncode == 0
    assert facts(client)["version"] == "3.0.0"


@pytest.mark.parametrize(("folder", "npms"), [("wrappers", 1), ("shims", 0)])
def test_npm_stays_behind_a_program_named_npx_unless_that_is_a_version_managers(user, folder, npms):
    user.registry.publish("1.0.0")
    script = user.sandbox.path / folder / "npx"
    script.parent.mkdir()
    script.write_text(f'#!/bin/sh\nexec {user.bin}/npx "$@"\n')
    script.chmod(0o755)
    user.serve()

    found = facts(user.wrap([script, *NPX[1:]]).open())
    assert (len(user.live_npms), found["env"].get("NODE_OPTIONS")) == (npms, None)


def test_sessions_that_open_together_install_one_at_a_time(user):
    user.registry.publish("0.9.0")
    user.registry.publish("1.0.0", install_script=True)
    hold = user.sandbox.home / "hold"
    hold.touch()
    user.serve()
    # They differ in name and arguments, and share only npm's folder. The first never answers.
    begin_opening(user.wrap(name="login", AWAIT_LOGIN="1"))
    until(lambda: user.installs, "the first install script")
    others = [user.wrap([*NPX, name], name) for name in ("a", "b")]
    openings = [(client, begin_opening(client)) for client in others]
    until(lambda: len(user.live_npms) == 3, "their npms")
    # Another folder is not held up. By the time that it is installed, an npm that did not wait
    # would have found the first package half installed, and run it.
    assert facts(user.wrap(["npx", "-y", f"{PACKAGE}@0.9.0"], "older").open())["version"] == "0.9.0"
    assert [user.sandbox.server(name).state for name in "ab"] == ["starting"] * 2

    hold.unlink()
    for client, id in openings:
        result_of(client.response(id))
    assert len(user.installs) == 1


def test_a_generation_that_is_ended_during_its_install_leaves_nothing(user, backend):
    user.registry.publish("1.0.0", install_script=True)
    (user.sandbox.home / "hold").touch()
    user.serve(max_crashes=1)
    client = user.wrap()
    opening = begin_opening(client)
    until(lambda: user.installs, "the install script")
    [npm] = user.live_npms
    kill(npm.ppid(), signal.SIGTERM)

    assert "error" in client.response(opening)
    user.wait_for_sleep()
    assert [p for p in user.sandbox.descendants() if "server.cjs" in p.cmdline()] == []
