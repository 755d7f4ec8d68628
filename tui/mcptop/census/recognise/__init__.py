"""Decides which process trees are stdio MCP servers, and whose they are."""
