"""Joins clients, the lifecycle and generations into running servers.

Ownership is a tree, and each part knows only what is below it and the server's `ServerContext`:

    Registry ── Server ─┬─ Driver ── Instance ─┬─ Session
                        │                      └─ GenerationMonitor ── Generation
                        └─ Sleep, FileWatch, Sharing, pools, KeptStart
"""
