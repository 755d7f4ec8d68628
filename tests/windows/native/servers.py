"""Names the real servers that the Windows tests start through npx."""

PACKAGES = {
    "files": "@modelcontextprotocol/server-filesystem@2026.8.31",
    "memory": "@modelcontextprotocol/server-memory@2026.8.31",
}
