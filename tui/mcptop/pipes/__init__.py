"""Reads and writes pipes on the event loop, and shares the loop's time between them."""
