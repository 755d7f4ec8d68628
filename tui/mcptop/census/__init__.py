"""Finds the hosts and MCP servers among the machine's processes, and what is wrong with them.

A host is a program that launches MCP servers itself, such as an editor. One such scan is a census,
and each fault that it reports is a finding.
"""
