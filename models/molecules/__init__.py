"""One row per molecule from a sample's per-read results, and tests of what goes together on a molecule."""
