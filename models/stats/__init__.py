"""Estimators and tests that several methods share."""
