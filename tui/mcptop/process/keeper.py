"""The keeper's script: `python -I -S keeper.py FD`, or `keeper.py SOCKET TICKET` from a shim.

The code is in `keeper_main`, since Python caches a module but compiles a script at every start.
"""

import os
import sys

if __name__ == "__main__":
    # Last, so that nothing installed beside mcptop can shadow the standard library.
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))
    from mcptop.process import keeper_main

    os._exit(keeper_main.main(sys.argv[1:]))
