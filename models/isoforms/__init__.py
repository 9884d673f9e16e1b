"""Isoforms from long reads, and the isoforms that each read fits."""
