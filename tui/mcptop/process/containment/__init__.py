"""Which processes belong to a generation, which of those may stay, and how the rest end."""
