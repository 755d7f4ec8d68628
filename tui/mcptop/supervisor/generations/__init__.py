"""Runs one spawn of a server: its pipes, its keeper, and the proof that its processes have gone."""
