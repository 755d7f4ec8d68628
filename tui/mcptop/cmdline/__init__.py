"""Works out from a command line which MCP server it starts, and what to call that server."""
