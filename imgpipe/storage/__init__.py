"""Reads and writes values in files, pipes and memory, a box at a time. Nothing here knows a format."""
