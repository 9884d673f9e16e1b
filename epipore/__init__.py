"""epipore: RNA editing, modification and turnover analysis."""
