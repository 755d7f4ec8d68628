"""The MCP session between an instance and its clients, which outlives generations. No I/O.

A generation is one spawn of a server. An instance is one use of a server, by one client or by
several, and gets a new generation at each restart.
"""
