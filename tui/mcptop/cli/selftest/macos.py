"""Checks the parts of macOS whose source is closed, and that other systems lack."""

import ctypes
import json
import os
import plistlib
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mcptop.cli.running import service
from mcptop.cli.selftest.bench import Bench, Skip, expect, until
from mcptop.measure.meter import ASSUMED_FD_LIMIT
from mcptop.process.command import run_briefly
from mcptop.process.containment.family import marker_of
from mcptop.process.spawning.launch import MARKER
from mcptop.process.system import coalition
from mcptop.process.system.backend import system

COMMAND_TIMEOUT = 5.0
SAMPLE = "naïve 日本語 ✓"
BOARD = ("-pboard", "ruler")
"""This pasteboard holds copied tab stops, so the user's clipboard stays as it is."""
UTF8 = dict.fromkeys(("LANG", "LC_ALL"), "en_US.UTF-8")


def _program(name: str) -> str:
    if (path := shutil.which(name)) is None:
        raise Skip(f"{name} is not in the PATH")
    return path


def _launchctl(*arguments: str) -> bool:
    return run_briefly([_program("launchctl"), *arguments], COMMAND_TIMEOUT).returncode == 0


def _run_under_launchd(bench: Bench, agent: Mapping[str, object]) -> tuple[str, Any]:
    """Loads the agent under a label of its own. Returns the label, and the facts of its subject."""
    domain, label = f"gui/{os.getuid()}", f"mcptop.selftest.{os.getpid()}"
    if not _launchctl("print", domain):
        raise Skip("this user is not logged in at the screen")
    path, facts = Path(bench.folder, "agent.plist"), Path(bench.folder, "facts")
    path.write_bytes(plistlib.dumps({**agent, "Label": label}))
    path.chmod(0o600)
    bench.cleanup.callback(_launchctl, "bootout", f"{domain}/{label}")
    expect(_launchctl("bootstrap", domain, str(path)), "launchd refused the agent")
    until(facts.exists, "launchd did not run the agent, or did not restart it")
    stored = json.loads(facts.read_text())
    bench.track(stored["pid"])
    return label, stored


def agent(bench: Bench) -> None:
    """launchd restarts the agent of `mcptop service`, with its label, folder and fd limit."""
    keys = plistlib.loads(service.launchd_agent(bench.argv("fail_once", "linger"), {}).encode())
    keys |= {"ThrottleInterval": 1, "StandardErrorPath": f"{bench.folder}/log"}
    label, facts = _run_under_launchd(bench, keys | {"WorkingDirectory": bench.folder})
    expect(facts["label"] == label, "XPC_SERVICE_NAME is not the agent's label")
    expect(facts["cwd"] == bench.folder, "the agent's folder is wrong")
    limit = int(facts["fd_limit"])
    expect(limit == keys["SoftResourceLimits"]["NumberOfFiles"], f"its fd limit is {limit}")


def launched(bench: Bench) -> None:
    """What launchd starts with a server's variables is not the server's, and has 256 fds."""
    variables = {**coalition.variables(), MARKER: b"selftest"}
    env = {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}
    bench.env |= env
    expect(marker_of(bench.start().pid) == b"selftest", "a true descendant is not recognised")
    keys = {"ProgramArguments": bench.argv("store_facts", "linger"), "RunAtLoad": True}
    facts = _run_under_launchd(bench, keys | {"EnvironmentVariables": env})[1]
    expect(marker_of(facts["pid"]) is None, "an opened app would be ended with its server")
    limit = int(facts["fd_limit"])
    expect(limit == ASSUMED_FD_LIMIT, f"launchd hands down a limit of {limit} fds")


def sandbox(bench: Bench) -> None:
    """A process under Seatbelt is told from one that is not."""
    confine = [_program("sandbox-exec"), "-p", "(version 1) (allow default) (deny network*)"]
    expect(not system.is_filtered(bench.start().pid), "a free process seems to be in a sandbox")
    expect(system.is_filtered(bench.open([*confine, *bench.argv()]).pid), "a sandbox does not show")


def responsible_for(pid: int) -> int:
    """Returns the pid of the app whose privacy grants apply to the process, or -1."""
    return int(ctypes.CDLL(None).responsibility_get_pid_responsible_for_pid(pid))


def privacy(bench: Bench) -> None:
    """A wrapped server has the privacy grants of the app that launched it."""
    bare, wrapped = bench.start(), bench.wrap("granted", bench.argv())
    expect(responsible_for(bare.pid) > 0, "the system does not name the responsible app")
    expect(responsible_for(wrapped.pid) == responsible_for(bare.pid), "another app is responsible")


def clipboard(bench: Bench) -> None:
    """Text that is not ASCII survives `pbcopy`."""
    from mcptop.ui.panes.logs import copy_with_pbcopy

    if os.environ.get("SSH_CONNECTION"):
        raise Skip("pbcopy is not used over SSH")
    copy, paste = ([_program(name), *BOARD] for name in ("pbcopy", "pbpaste"))
    bench.cleanup.callback(run_briefly, copy, COMMAND_TIMEOUT)
    # The app finds `pbcopy` in the PATH, and this one names the other pasteboard.
    bench.write("pbcopy", f"#!/bin/sh\nexec {shlex.join(copy)}\n")
    bench.cleanup.callback(os.environ.update, PATH=os.environ["PATH"])
    os.environ["PATH"] = f"{bench.folder}:{os.environ['PATH']}"
    expect(copy_with_pbcopy(SAMPLE), "pbcopy failed")
    pasted = run_briefly(paste, COMMAND_TIMEOUT, env=bench.env | UTF8)
    expect(pasted.stdout == SAMPLE.encode(), "the text came back changed")
