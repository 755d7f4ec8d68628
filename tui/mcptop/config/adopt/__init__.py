"""Rewrites a client's config so that its servers start through `mcptop run`, and undoes that.

`plan` decides what to change, `edit` computes the changes to the text, and `save` writes the file.
A project's file is not rewritten unless it is named: `overrides` and `follow` cover its servers.
"""
