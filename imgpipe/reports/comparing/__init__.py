"""Compares two inputs, or two folders of them, and guesses at the cause of each difference."""
