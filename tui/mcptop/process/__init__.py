"""Starting and ending process trees, on the Linux and the portable back end."""
