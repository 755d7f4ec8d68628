"""Joins clients, the lifecycle and generations into running servers.

A generation is one spawn of a server. An instance is one use of a server, by one client or by
several, and gets a new generation at each restart.

Ownership is a tree, and each part knows only what is below it and the server's `ServerContext`:

    Registry ── Server ─┬─ Driver ── Instance ─┬─ Session
                        │                      └─ GenerationMonitor ── Generation
                        └─ Sleep, FileWatch, Sharing, pools, KeptStart
"""
