"""Seeded simulations of error rates and power. docs/simulations.md has the results."""
