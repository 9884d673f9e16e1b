"""Half-lives and synthesis rates from metabolically labelled reads."""
