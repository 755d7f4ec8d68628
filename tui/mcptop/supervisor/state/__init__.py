"""Holds what outlives the supervisor, the store and the journal, and sends alerts for events."""
