"""The network of RNAkinet (Martinek et al. 2024), which scores raw signal without basecalls."""
