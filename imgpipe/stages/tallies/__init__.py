"""The tables of `stats`. The device condenses or prepares each strip, and the host merges what they give."""
