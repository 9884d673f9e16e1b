"""C-to-U editing from direct RNA reads."""
