"""Scenarios that show real misbehaving servers under a throw-away supervisor."""
