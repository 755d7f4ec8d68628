"""The stdio transport: a client's pipes, a server's stdout, and what survives a supervisor."""
