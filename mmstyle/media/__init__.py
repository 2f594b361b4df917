"""Recordings: decoding them, checking their files, and sharing out the work on them."""
