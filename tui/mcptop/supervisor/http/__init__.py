"""Connects the HTTP front to the supervisor: its port, its stored sessions and its metrics."""
