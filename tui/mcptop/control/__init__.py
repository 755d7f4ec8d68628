"""Defines the control socket's typed messages, and the client that sends them."""
