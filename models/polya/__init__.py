"""Poly(A) tail lengths from raw current."""
