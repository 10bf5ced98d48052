"""Reports on data and plans, in words and pictures: for `info`, `compare` and --explain."""
