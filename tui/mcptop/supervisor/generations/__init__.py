"""Runs one spawn of a server: its pipes, its keeper, and the proof that its processes have gone.

Such a spawn with its descendants is a generation, and the keeper is the process that parents it.
"""
