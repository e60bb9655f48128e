"""Where the units come from: a table or query, a file, a data frame, or raw tables."""
