"""A benchmark that picks no rows: it times every declared stage and format, in each way that users call it."""
