"""Implements the supervisor, the one process that owns the servers and the control socket."""
