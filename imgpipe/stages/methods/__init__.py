"""Holds the longer algorithms, each of which serves one stage or a few."""
