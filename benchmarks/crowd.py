"""Crowds the machine with processes for `doctor` to read.

Half of the processes are leaked servers: a third of those are orphans, and the rest are copies
under four hosts, on pipes and on socket pairs. All are `sleep` under other names, which also ends
them if the benchmark is killed.
"""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

LIFETIME = 600
HOSTS = 4
SERVERS = 10
SLEEP = shutil.which("sleep")


@contextmanager
def crowd(processes):
    """Runs that many processes."""
    children = []

    def sleep(name, seconds=LIFETIME, **options):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        argv = [name, str(seconds)]
        children.append(subprocess.Popen(argv, executable=SLEEP, cwd="/", **quiet | options))

    def server(number, on_sockets):
        """Returns the host's ends."""
        if on_sockets:
            pairs = [[end.detach() for end in socket.socketpair()] for _ in range(3)]
        else:
            pairs = [os.pipe()[::-1], os.pipe(), os.pipe()]
        ours, theirs = zip(*pairs, strict=True)
        name = f"mcp-server-{number % SERVERS}"
        sleep(name, stdin=theirs[0], stdout=theirs[1], stderr=theirs[2])
        close(theirs)
        return ours

    servers = processes // 2
    per_host = servers * 2 // 3 // HOSTS
    try:
        for host in range(HOSTS):
            ends = [fd for number in range(per_host) for fd in server(number, host % 2)]
            sleep("codex", pass_fds=ends)
            close(ends)
        for number in range(servers - HOSTS * per_host):
            close(server(number, number % 2))
        for number in range(processes - len(children)):
            # As on a desktop, many share a command line and many do not.
            sleep(f"/usr/libexec/service-{number % 250}")
        yield
    finally:
        for child in children:
            child.kill()
        for child in children:
            child.wait()


def close(fds):
    for fd in fds:
        os.close(fd)
