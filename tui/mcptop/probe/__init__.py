"""Starts servers once, without a supervisor, to see whether they work."""
