"""The Textual widgets of the screen, with the alerts and the tile layout that they draw."""
