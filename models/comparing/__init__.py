"""Differences between conditions, from the results of samples that were analysed apart."""
