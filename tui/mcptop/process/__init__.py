"""Starting and ending process trees, on the Linux and the portable back end.

The keeper runs on these modules, once per generation. They import little even of the standard
library: `enum`, `re` and `typing` alone would double its start time and its memory.
"""
