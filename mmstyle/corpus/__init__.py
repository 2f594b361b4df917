"""Corpora: clips, their labels, identity and splits, and reading them from a user's files. No torch."""
