"""Runs a keeper, the small process that parents one generation of a server.

A generation is one spawn of the server with its descendants. A shim is what a client launches in
place of a server.

The supervisor runs `python -I -S keeper.py FD`, and a shim runs `keeper.py SOCKET TICKET`.

The code is in `keeper_main`, since Python caches a module but compiles a script at every start.
"""

import os
import sys

if __name__ == "__main__":
    # The folder goes last, so that nothing installed beside mcptop shadows the standard library.
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))
    from mcptop.process import keeper_main

    os._exit(keeper_main.main(sys.argv[1:]))
