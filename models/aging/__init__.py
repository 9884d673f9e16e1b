"""Cohort analyses and the aging clock (Li et al. 2023)."""
