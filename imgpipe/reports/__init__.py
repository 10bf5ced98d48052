"""Facts about data and plans, in words and pictures."""
