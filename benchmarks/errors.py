"""The one error that the benchmark explains instead of printing a traceback."""


class BenchmarkError(Exception):
    pass
