"""Runs whole jobs: names their outputs, takes each input from file to file, and leads batches and clusters."""
