"""Serves the control socket: the requests of the app and of commands, and each shim's relay.

A shim is what a client launches in place of a server, and a relay carries that client's traffic.
"""
