"""Runs a graph from readers to a writer, in strips."""
