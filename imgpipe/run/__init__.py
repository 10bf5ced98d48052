"""Runs plans, from readers to a writer."""
