"""What a client launches instead of a server. Standard library only."""
