"""Makes the decisions about servers. Nothing here does I/O or reads a clock of its own."""
