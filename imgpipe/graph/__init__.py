"""Device-free primitives, and what can be known about them without running them."""
