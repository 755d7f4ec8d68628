"""The MCP session between an instance and its clients, which outlives generations. No I/O."""
