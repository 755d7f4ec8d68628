"""Runs a process that a server leaves behind, with any mix of the ways to escape a teardown."""

import argparse
import os
import signal
import sys
import time

sys.path.append(os.path.normpath(os.path.join(os.path.realpath(__file__), "../../../..")))

from mcptop.demo.servers import basics

TRAITS = {
    "plain": "only stays",
    "setsid": "leaves the session",
    "setpgid": "leaves the process group",
    "double-fork": "is orphaned at once",
    "daemon": "setsid and double-fork; match it with the glob *helper.py daemon*",
    "clear-env": "has an empty environment",
    "retitle": "becomes `worker-pool`, with nothing of its old command line",
    "ignore-term": "ignores TERM, HUP and INT",
    "stopped": "stops itself",
    "forking": "on TERM, forks 40 children that ignore it",
    "hopping": "on TERM, moves to a new pid 200 times",
    "hold-stdout": "keeps the server's stdout",
    "hold-stdin": "keeps the server's stdin",
    "hold-stderr": "keeps the server's stderr",
}


def start(traits: str, log: str | None) -> int:
    """Starts a helper with these comma-separated traits, and returns its pid once it has them."""
    import subprocess

    chosen = traits.split(",")
    if unknown := set(chosen) - TRAITS.keys():
        raise ValueError(f"unknown helper trait: {', '.join(sorted(unknown))}")
    reader, writer = os.pipe()
    flags = [traits, "--ready", str(writer), "--lifetime", str(basics.time_left())]
    stdin, stdout, stderr = (
        None if f"hold-{name}" in chosen else subprocess.DEVNULL
        for name in ("stdin", "stdout", "stderr")
    )
    child = subprocess.Popen(
        basics.script_argv("helper") + flags,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        pass_fds=[writer],
        env={} if "clear-env" in chosen else None,
    )
    os.close(writer)
    with open(reader) as ready:
        pid = int(ready.read())
    if pid != child.pid:
        child.wait()
    basics.record(log, "helper", pid=pid, traits=traits)
    return pid


def multiply(*_: object) -> None:
    """Handles TERM by forking 40 children that ignore TERM."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for _round in range(40):
        if basics.fork() == 0:
            basics.sleep_forever()
        time.sleep(0.02)


def hop(*_: object) -> None:
    """Handles TERM by moving to a new pid 200 times."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for _round in range(200):
        if basics.fork():
            os._exit(0)
        time.sleep(0.01)


def main(arguments: list[str]) -> None:
    """Takes on the traits, writes the final pid to the `--ready` fd, and stays alive."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traits", help="; ".join(f"{k}: {v}" for k, v in TRAITS.items()))
    parser.add_argument("--ready", type=int, metavar="FD", help="write the final pid here")
    parser.add_argument("--lifetime", type=int, default=basics.LIFETIME, metavar="SECONDS")
    options = parser.parse_args(arguments)
    basics.self_destruct(options.lifetime)
    traits = set(options.traits.split(","))
    if traits & {"setsid", "daemon"}:
        os.setsid()
    elif "setpgid" in traits:
        os.setpgid(0, 0)
    if traits & {"double-fork", "daemon"} and basics.fork():
        os._exit(0)
    if "ignore-term" in traits:
        for signum in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(signum, signal.SIG_IGN)
    if traits & {"forking", "hopping"}:
        signal.signal(signal.SIGTERM, multiply if "forking" in traits else hop)
    if options.ready is not None:
        os.write(options.ready, str(os.getpid()).encode())
        os.set_inheritable(options.ready, False)
    if "retitle" in traits:
        os.execv("/bin/sleep", ["worker-pool", str(options.lifetime)])
    if options.ready is not None:
        os.close(options.ready)
    if "stopped" in traits:
        basics.stop_self()
    basics.sleep_forever()


if __name__ == "__main__":
    main(sys.argv[1:])
