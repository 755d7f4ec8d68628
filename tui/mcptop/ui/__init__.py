"""The Textual app. It is a client of the control socket and knows nothing else."""
