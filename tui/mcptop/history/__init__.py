"""Stores what servers did and cost in `history.db`, and reads it back.

The supervisor buffers changes in memory (`logbook`, `holdings`) and saves them in batches
(`writer`). Commands read the file directly (`reader`), so they work when no supervisor runs.
"""
