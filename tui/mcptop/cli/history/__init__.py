"""Holds the commands that read history.db, and so need no supervisor."""
