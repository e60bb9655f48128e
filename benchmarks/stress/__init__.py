"""Every limit of docs/limits.md from just under and far over, under a cap on memory and time."""
