"""Starting a server under a keeper: what to run, and the lines that a keeper exchanges.

A keeper is the small process that parents a server, and ends all of the server's descendants.
"""
