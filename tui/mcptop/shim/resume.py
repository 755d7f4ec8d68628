"""Finds a new supervisor for a waiting shim. The shim's shell runs this with `python -I -S`."""

import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))
    from mcptop.shim import entry

    sys.exit(entry.resume())
