"""Implements the command line, which parses arguments, calls the other packages and prints."""
