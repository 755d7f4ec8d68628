"""`inheriting.py LIFETIME MODE WORD...`: the family trees of `bystanders`.

exec ARGV       starts a job and becomes ARGV. Prints the pids of both. For each line of its
                stdin, the job then starts a daemon and prints that pid.
parent ARGV     does the same in a child, and stays as its parent.
leader PID      if it has that pid, starts a child and prints the child's pid.
leaderless PID  does the same, and exits.
"""

import os
import signal
import sys

lifetime, mode, *words = sys.argv[1:]


def tell(pid):
    os.write(1, b"%d\n" % pid)


def become(*argv):
    quiet = os.open(os.devnull, os.O_RDWR)
    for fd in (0, 1):
        os.dup2(quiet, fd)
    os.execvp(argv[0], argv)


def job():
    tell(os.getpid())
    while os.read(0, 1):
        if (child := os.fork()) == 0:
            os.setsid()
            if (daemon := os.fork()) == 0:
                become("sleep", lifetime)
            tell(daemon)
            os._exit(0)
        os.waitpid(child, 0)


signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
if mode in ("leader", "leaderless"):
    if os.getpid() != int(words[0]):
        sys.exit()
    if member := os.fork():
        tell(member)
        if mode == "leaderless":
            sys.exit()
elif mode == "exec" or os.fork() == 0:
    tell(os.getpid())
    if os.fork():
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        become(*words)
    job()
become("sleep", lifetime)
