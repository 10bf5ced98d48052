"""Holds the ways to tell a user something: errors, notes, progress, and the limits behind refusals."""
