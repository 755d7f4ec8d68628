"""What the detail pane says about the selected row."""
