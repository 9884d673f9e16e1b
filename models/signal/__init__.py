"""Raw current, aligned to the reference base by base."""
