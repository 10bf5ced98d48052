"""Whole jobs: one input in strips, batches of inputs, and clusters."""
