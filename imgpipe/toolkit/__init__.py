"""Holds what stages are made with: the `Image`, the `@stage` declaration, and the work that many stages share."""
