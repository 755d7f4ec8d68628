"""Pure functions that turn figures into lines of styled text. This package never uses Textual."""
