"""The Streamable HTTP front. Nothing imports it unless HTTP is on."""
