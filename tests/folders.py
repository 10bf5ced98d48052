"""Looks into output folders."""

import os

RECORD = ".imgpipe-record"


def listed(folder="."):
    """Gives the names in a folder, in order, but for that of its record."""
    return sorted(set(os.listdir(folder)) - {RECORD})
