"""Pure drawing: figures in, lines of styled text out. Nothing here imports Textual."""
