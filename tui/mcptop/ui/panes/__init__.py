"""The panes of the lower box, each of which describes one aspect of the selected row."""
