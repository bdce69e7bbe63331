"""Where a score's uncertainty comes from, and what more data would do to it."""
