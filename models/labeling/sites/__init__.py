"""The default model: evidence from each site of a read, pooled over the read."""
