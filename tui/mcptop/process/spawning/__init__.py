"""Starting a server under a keeper: what to run, and the lines that a keeper exchanges."""
