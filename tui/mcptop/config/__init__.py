"""Reads mcptop's own config and the config files of MCP clients into one model.

A file passes through these modules in order: `source` decodes it, `document` parses it, `formats`
finds out which client it belongs to, `entries` lists its servers as written, and `resolve` expands
each entry into a `ServerSpec`. `loader.load` runs all the steps.
"""
