"""Holds misbehaving servers and hosts for the demo and tests. They need no other package."""
