"""Works out the tables of `stats`. The device condenses each strip, and the host merges what the strips give.

A *word* is one of the integers in which values, or their keys, travel from the device to the host.
"""
