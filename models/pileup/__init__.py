"""One streaming pass over sorted alignments."""
