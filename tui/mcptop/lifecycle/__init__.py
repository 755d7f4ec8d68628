"""Pure decisions about servers. No I/O; time is an argument."""
