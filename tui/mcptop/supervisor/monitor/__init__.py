"""Observes generations and servers: measures them, finds their problems and feeds the history.

A generation is one spawn of a server with its descendants.

`GenerationMonitor` owns everything here that lives as long as one generation, and `ServerMonitor`
what lives as long as a server. Neither knows of instances.
"""
