"""Restarts a server when one of the files that its `watch` names is saved."""
