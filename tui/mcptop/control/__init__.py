"""The control socket's typed messages, and its client."""
