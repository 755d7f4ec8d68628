"""Lets several connections use one instance: a shared server, a pool, or a kept start."""
