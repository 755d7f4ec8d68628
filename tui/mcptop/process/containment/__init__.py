"""Which processes belong to a generation, which of those may stay, and how the rest end.

A generation is one spawn of a server, with every process that descends from it.
"""
