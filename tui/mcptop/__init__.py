"""mcptop is `top` for MCP servers, with a supervisor underneath that cannot leak processes."""

__version__ = "0.3.0.dev0"
