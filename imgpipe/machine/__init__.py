"""Shares out the machine: its cores, its memory, its signals and what differs between systems."""
