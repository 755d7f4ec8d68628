"""Finds the hosts and MCP servers among the machine's processes, and what is wrong with them."""
