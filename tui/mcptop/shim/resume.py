"""Finds a new supervisor for a waiting shim. The shim's shell runs this with `python -I -S`.

A shim is what a client launches in place of a server. It hands its stdio to a supervisor, and waits
as `/bin/sh` until that supervisor dismisses it or goes away.
"""

import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))
    from mcptop.shim import entry

    sys.exit(entry.resume())
