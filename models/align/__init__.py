"""Basecalled reads to a sorted BAM, with minimap2 through mappy."""
