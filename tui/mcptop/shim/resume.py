"""The script that a waiting shim runs, with `python -I -S`, when its supervisor has gone."""

import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))
    from mcptop.shim import entry

    sys.exit(entry.resume())
