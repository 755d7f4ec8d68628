# On Windows they run with `pytest --confcutdir tests/windows/native tests/windows/native`.
collect_ignore = ["native"]
