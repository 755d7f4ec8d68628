"""The contents of each tab, as trees of nodes that are drawn only while they are in view."""
