"""Defines the primitives, which belong to no device, and what can be known about them without running them."""
