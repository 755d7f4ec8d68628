"""The machine's processes: which are hosts, which are servers, and what is wrong."""
