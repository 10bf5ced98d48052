"""The tables of `stats`. The device condenses each strip, and the host merges what they give."""
