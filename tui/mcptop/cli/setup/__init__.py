"""Holds the commands that read and edit configs, and shell completion."""
