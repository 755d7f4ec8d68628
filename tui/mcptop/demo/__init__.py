"""Runs `mcptop demo`, which shows real misbehaving servers under a throw-away supervisor."""
