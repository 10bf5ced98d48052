"""Whole jobs: names of outputs, one input from file to file, batches and clusters."""
