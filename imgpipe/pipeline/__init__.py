"""From stages and their options, typed or passed, to a graph."""
