"""The parts of the screen. Each paints its own lines, and only those that changed."""
