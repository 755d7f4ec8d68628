"""Implements the shim, which a client launches instead of a server.

Only the standard library is used.
"""
