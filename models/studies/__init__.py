"""Whole studies, as plans of analyses that feed each other."""
