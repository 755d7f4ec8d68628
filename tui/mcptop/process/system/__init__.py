"""What the operating system tells of processes and sockets, and the one place that signals."""
