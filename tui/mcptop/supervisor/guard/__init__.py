"""Implements the guard, with which `serve` scans for other hosts' leaked servers unattended."""
