"""What is known about sites from elsewhere: lists to exclude, and genes."""
