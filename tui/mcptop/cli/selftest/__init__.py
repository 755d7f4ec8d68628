"""Implements `mcptop selftest`, which tests what mcptop assumes of the operating system.

A *check* is a function that takes a `Bench` and raises Failure if its assumption is wrong. It runs
mcptop's own code on *subjects*, the small processes of `subject.py`, in a scratch folder.
"""
