"""Starts and ends process trees, on the Linux back end and on the portable one.

The modules at this level stay here because processes that outlive an upgrade find them by name:

- `keeper.py`, `warden.py` and `courier.py` are scripts, which are run by their paths.
  `keeper_main` holds the code of the first.
- `watch`, `in_use`, `left_running`, `calls` and `command` are imported by a keeper only when it
  needs them. By then an upgrade may have replaced the files.

A keeper runs on this package once for each generation, so the package imports little even of the
standard library: `enum`, `re` and `typing` alone would double a keeper's start time and memory.
"""
