"""Bytes in files, pipes and memory, read and written a box at a time. Nothing here knows a format."""
