"""Carries MCP traffic between clients and servers.

`jsonrpc/` reads messages, and `session/` relays them across a server's restarts. `sharing/` joins
many clients to one session. `stdio/` and `http/` are the transports.
"""
