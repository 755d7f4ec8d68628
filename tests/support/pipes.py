"""How mcptop names a pipe's ends here. Apple's lsof does not tell a pipe's direction."""

import sys

READ_END, WRITE_END = ("pipe", "pipe") if sys.platform == "darwin" else ("read end", "write end")
