"""Reads a command line for the server that it starts."""
