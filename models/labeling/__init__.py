"""nano-ID: tell new RNA molecules from old ones by the analog that they carry."""
