"""Seeded example data with known truth."""
