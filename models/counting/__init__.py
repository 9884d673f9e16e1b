"""Fragments per gene, from alignments and an annotation."""
