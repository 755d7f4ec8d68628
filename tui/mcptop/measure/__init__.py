"""Reads the process table and measures processes, on the Linux and the portable back end."""
