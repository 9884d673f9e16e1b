"""What tells stable RNAs from unstable ones."""
