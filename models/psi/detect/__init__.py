"""Candidate ψ sites from U-to-C miscalls."""
