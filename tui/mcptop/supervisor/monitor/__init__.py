"""Observes generations and servers: measures them, finds their problems and feeds the history.

`GenerationMonitor` owns everything here that lives as long as one generation, and `ServerMonitor`
what lives as long as a server. Neither knows of instances.
"""
