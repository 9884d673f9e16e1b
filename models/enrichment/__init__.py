"""Enrichment assays with spike-ins: normalization and calls (enONE, Li et al. 2023)."""
