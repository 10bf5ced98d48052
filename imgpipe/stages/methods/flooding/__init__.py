"""Holds the one flooding mechanism, on which the stages of `basins.py` are built."""
