"""Misbehaving servers, hosts and clients for the demo and the tests. Standard library only."""
