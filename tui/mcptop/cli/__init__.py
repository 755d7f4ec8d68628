"""The command line: parse arguments, call the code below, print."""
