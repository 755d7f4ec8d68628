"""Serves the control socket: the requests of the app and of commands, and each shim's relay."""
