"""Compiles a graph to a plan: its phases, their stores, how each is cut, and where each task runs."""
