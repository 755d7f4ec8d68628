"""Holds the commands that start a supervisor or talk to a running one."""
