"""Holds what the formats share: their base classes, metadata, and the ways to read pictures and arrays."""
