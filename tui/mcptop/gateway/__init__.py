"""MCP traffic: framing, sessions and their replay, and the stdio and HTTP fronts."""
