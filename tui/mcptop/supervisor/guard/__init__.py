"""Implements the guard, with which `serve` scans for other hosts' leaked servers unattended.

A host is a program that launches MCP servers itself, such as an editor.
"""
