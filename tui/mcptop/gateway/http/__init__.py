"""The Streamable HTTP front. Nothing imports this package unless HTTP is on."""
