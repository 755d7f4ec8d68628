"""The least that any relay does: it wakes, reads and writes, and never looks at the bytes."""

import os
import select
import signal
import subprocess
import sys

LIFETIME = 900


def main():
    signal.alarm(LIFETIME)
    with subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        targets = {0: server.stdin.fileno(), server.stdout.fileno(): 1}
        poller = select.poll()
        for source in targets:
            poller.register(source, select.POLLIN)
        while True:
            for source, _ in poller.poll():
                if not (data := os.read(source, 2**16)):
                    return
                os.write(targets[source], data)


if __name__ == "__main__":
    main()
