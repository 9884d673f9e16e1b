"""Occupancy from a basecaller's own modification calls."""
