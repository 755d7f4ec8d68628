"""The portable back end on macOS's answers.

The lsof output here is written from lsof's Darwin source. It was not captured on a Mac.
"""

import os
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcptop.census.census import Census
from mcptop.measure import lsof
from mcptop.measure.lsof import LsofFiles
from mcptop.measure.portable import PortableSystem, without_environment
from mcptop.measure.system import ProcessEntry, count_by_type
from mcptop.process.system import darwin
from tests.census.stage import copies, doubts, findings

CODEX = "/Applications/Codex.app/Contents/Resources/codex"
NULL = ("ar", "tCHR", "i336", "n/dev/null")


def listing(processes):
    """`{pid: [the fields of fd 0, of fd 1, ...]}` as `lsof -F` prints it."""
    lines = []
    for pid, files in processes.items():
        lines.append(f"p{pid}")
        for fd, fields in enumerate(files):
            lines += [f"f{fd}", *fields]
    return "\n".join(lines) + "\n"


def pipe(handle, peer=None, suffix=""):
    return ("a ", "tPIPE", f"d{handle:#x}", f"n->{peer:#x}{suffix}" if peer else f"n{suffix}")


def unix(handle, peer=None):
    return ("au", "tunix", f"d{handle:#x}", f"n->{peer:#x}" if peer else "n->(none)")


class Mac:
    """Tells no limits, and here no unshared memory either."""

    tells_fd_limits = False
    counts_footprints = True

    def __init__(self, table, files):
        self.table, self.files = table, files

    def pids(self):
        return list(self.table)

    def entry(self, pid):
        return ProcessEntry(
            pid, self.table[pid][0], "", pid, float(pid), False, False, 0.0, 50_000_000
        )

    def is_own(self, pid):
        return pid != 1

    def argv(self, pid):
        return tuple(self.table[pid][1:])

    def open_files(self, pids):
        return LsofFiles(listing(self.files))

    def cwd(self, pid):
        return None

    fd_count = fd_limit = fd_room = unshared_memory = private_memory = written = cwd


@pytest.mark.parametrize("end", [pipe, unix])
def test_copies_and_orphans_are_told_apart_by_the_peers_that_lsof_names(end):
    # Above any real pid, which the census would not take for a server if it were its own.
    host, old, new, orphan, foreign, unread = range(5_000_000, 5_000_006)
    server = ("node", "/x/node_modules/.bin/fin-mcp")
    table = {1: (0, "/sbin/launchd"), host: (1, CODEX, "app-server"), new: (host, *server)}
    table |= dict.fromkeys((old, orphan, foreign, unread), (1, *server))
    files = {
        host: [NULL] * 3 + [end(0xA0 + n, 0xB0 + n) for n in range(4)],
        old: [end(0xB0, 0xA0), end(0xB1, 0xA1)],
        new: [end(0xB2, 0xA2), end(0xB3, 0xA3)],
        orphan: [end(0xC0), end(0xC1)],
        foreign: [end(0xD0, 0xE0), end(0xD1, 0xE1)],
        unread: [("a ", "tPIPE", "npipe: FD unavailable")] * 2,
    }

    machine = Census(system=Mac(table, files), known_servers=lambda _: []).scan()

    assert copies(machine) == {
        ("codex", "fin-mcp"): [(old, "superseded"), (new, "live")],
        ("no host", "fin-mcp"): [(orphan, "orphan"), (foreign, "live")],
    }
    assert findings(machine) == [("orphan", {orphan}), ("superseded", {old})]
    assert machine.reclaimable is None
    assert "50 MB resident" in machine.findings[0].summary
    assert (machine.hosts[0].fds.limit, machine.hosts[0].fds.limit_assumed) == (256, True)


@pytest.mark.parametrize("end", [pipe, unix])
def test_an_orphan_on_moved_fds_is_found_though_no_direction_is_told(end):
    orphan, service = 5_000_000, 5_000_001
    table = {1: (0, "/sbin/launchd")} | dict.fromkeys((orphan, service), (1, "python3", "fin-mcp"))
    waker = [("au", "tKQUEUE", "ncount=0"), unix(0xA0, 0xA1), unix(0xA1, 0xA0)]
    files = {
        orphan: [NULL, end(0xB2), end(0xB2), *waker, end(0xB0), end(0xB1)],
        service: [NULL, NULL, NULL, end(0xC0), end(0xC1)],
    }

    found = doubts(Census(system=Mac(table, files), known_servers=lambda _: []).scan())

    assert (found[orphan], "may not be its stdio" in found[service]) == (None, True)


def test_an_electron_helper_is_a_server_when_it_runs_a_script():
    host, server, language, orphan = range(5_000_000, 5_000_004)
    app = "/Applications/Visual Studio Code.app/Contents/Frameworks/Code Helper (Plugin).app"
    helper = f"{app}/Contents/MacOS/Code Helper (Plugin)"
    table = {
        1: (0, "/sbin/launchd"),
        host: (1, helper, "--type=utility", "--utility-sub-type=node.mojom.NodeService"),
        server: (host, helper, "/ext/fin-mcp/dist/index.js"),
        language: (host, helper, "/ext/mcp-tools/server.js", "--node-ipc"),
        orphan: (1, helper, "--no-warnings", "/ext/mail-mcp.js"),
    }
    files = {
        host: [NULL] * 3 + [unix(0xA0 + n, 0xB0 + n) for n in range(4)],
        server: [unix(0xB0, 0xA0), unix(0xB1, 0xA1)],
        language: [unix(0xB2, 0xA2), unix(0xB3, 0xA3)],
        orphan: [unix(0xC0), unix(0xC1)],
    }

    assert copies(Census(system=Mac(table, files), known_servers=lambda _: []).scan()) == {
        ("vscode", "fin-mcp"): [(server, "live")],
        ("no host", "mail-mcp"): [(orphan, "orphan")],
    }


@pytest.mark.parametrize(
    ("fields", "hung_up"),
    [
        (pipe(0xA), True),
        (pipe(0xA, suffix=", cnt=12"), True),
        (pipe(0xA, 0xB, ", cnt=12"), False),
        (pipe(0xA)[:-1], False),
        (("au", "tunix", "d0xa", "n/tmp/listening.sock"), False),
        (("au", "tunix", "d0xa", "nno address"), False),
        (("ar", "tFIFO", "i77", "n/tmp/fifo"), False),
    ],
)
def test_only_a_missing_peer_is_a_hang_up(fields, hung_up):
    files = LsofFiles(listing({7: [fields]}))
    assert files.is_hung_up(7, 0, files.target(7, 0) or "", reading=True) is hung_up


def test_macos_types_are_counted_as_on_linux():
    tcp = ("au", "tIPv4", "d0xf", "n127.0.0.1:80", "TST=LISTEN")
    queue = ("au", "tKQUEUE", "ncount=0, state=0x12")
    log = ("aw", "tREG", "i9", "n/tmp/a log")
    files = LsofFiles(listing({7: [NULL, pipe(1, 2), unix(3, 4), tcp, queue, log], 8: [NULL]}))
    expected = {"device": 1, "pipe": 1, "socket": 2, "event": 1, "file": 1}
    assert count_by_type(files.targets(7)) == expected
    assert (files.listens(7), files.listens(8), files.targets(9)) == (True, False, None)


@given(st.lists(st.tuples(st.sampled_from("pfatdinT?"), st.text(max_size=4)).map("".join)))
def test_garbled_output_gives_no_pipe(lines):
    files = LsofFiles("\n".join(["p7", "f0", *lines]))
    assert "pipe" not in count_by_type(files.targets(7) or {})


def test_a_title_brings_no_variable_with_it():
    assert without_environment(["npm exec fin", "", "KEY=abc", "B=c"]) == ("npm exec fin",)
    assert without_environment(["npm exec fin", "KEY=abc"]) == ("npm exec fin",)
    assert without_environment(["env", "A=b", "fin", ""]) == ("env", "A=b", "fin")


def test_a_framework_python_is_shown_by_its_short_name(monkeypatch):
    path = "/Library/Frameworks/Python.framework/Resources/Python.app/Contents/MacOS/Python"
    monkeypatch.setattr(psutil.Process, "cmdline", lambda _: [path, "-I", "fin.py"])
    assert PortableSystem().argv(os.getpid()) == ("python3", "-I", "fin.py")


def test_on_macos_the_memory_to_reclaim_is_the_footprint(monkeypatch):
    monkeypatch.setattr(psutil, "MACOS", True)
    monkeypatch.setattr(darwin, "footprint", {7: 123}.get)
    assert PortableSystem().unshared_memory(7) == 123


@pytest.mark.parametrize(("table_size", "kinds"), [(256, ["fd-pressure"]), (400, [])])
def test_on_macos_the_fd_table_tells_a_limit_of_256_from_a_higher(monkeypatch, table_size, kinds):
    monkeypatch.setattr(psutil, "MACOS", True)
    monkeypatch.setattr(darwin, "fd_table_size", {5_000_000: table_size}.get)
    mac = Mac({5_000_000: (1, CODEX)}, {5_000_000: [NULL] * 230})
    mac.fd_room = PortableSystem().fd_room
    assert [kind for kind, _ in findings(Census(system=mac).scan())] == kinds


@pytest.mark.parametrize(
    ("name", "release", "given"),
    [("Darwin", "24.4.0", True), ("Darwin", "19.6.0", False), ("Linux", "26.1.0", False)],
)
def test_only_an_lsof_that_knows_it_is_told_to_read_fds_only(monkeypatch, name, release, given):
    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(sysname=name, release=release))
    assert ("-X" in lsof.options()) is given
    assert ("-b" in lsof.options()) is (name == "Darwin")


def test_without_lsof_nothing_is_judged_and_the_census_says_why(plain_stage, monkeypatch):
    monkeypatch.setenv("MCPTOP_BACKEND", "portable")
    monkeypatch.setattr(lsof, "find_program", lambda: None)
    host = plain_stage.host()
    host.start(plain_stage.program("fin-mcp"))
    host.kill()
    machine = plain_stage.scan()
    assert (machine.findings, "lsof is not installed" in machine.notes[0]) == ((), True)
