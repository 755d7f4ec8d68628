"""The keeper's script: `python -I -S keeper.py FD`, or `keeper.py SOCKET TICKET` from a shim.

Its code is in `keeping`, since Python compiles a script anew at every start but caches a module.
"""

import os
import sys

if __name__ == "__main__":
    # Last, so that nothing installed beside mcptop can shadow the standard library.
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))
    from mcptop.process import keeping

    os._exit(keeping.main(sys.argv[1:]))
