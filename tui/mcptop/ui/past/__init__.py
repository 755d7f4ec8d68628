"""What the app knows of the past: the time cursor, its banner, and the news since the last look."""
