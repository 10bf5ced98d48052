"""Turns stages and their options, typed or passed, into a graph."""
