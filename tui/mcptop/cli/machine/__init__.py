"""Holds the commands that inspect and end the servers that other programs run."""
