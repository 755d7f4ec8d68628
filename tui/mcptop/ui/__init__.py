"""The terminal app, built on Textual. The app knows the supervisor only by its control socket."""
