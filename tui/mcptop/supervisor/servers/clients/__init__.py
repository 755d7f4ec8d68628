"""Lets several connections use one instance: a shared server, a pool, or a kept start.

An instance is one use of a server that outlives restarts. A shared server is in mcptop's config, a
pool joins clients of `mcptop run`, and a kept start waits for a client that timed out to retry.
"""
