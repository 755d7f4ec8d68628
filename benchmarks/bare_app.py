"""The least that a Textual app can be: one line of text."""

from textual.app import App
from textual.widgets import Static


class Bare(App):
    def compose(self):
        yield Static("first-frame")


if __name__ == "__main__":
    Bare().run()
