"""Training, validation and model files."""
