"""From a plan to moments: running the queries, checking what comes back, and arranging it in batches."""
