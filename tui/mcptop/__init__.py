"""mcptop is `top` for MCP servers, with a supervisor underneath that cannot leak processes.

docs/glossary.md defines the project's 15 terms, such as generation, keeper and shim.
"""

__version__ = "0.3.0"
