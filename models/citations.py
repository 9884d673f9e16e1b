"""Papers that the kinds of several packages cite."""

NANO_ID = (
    "Maier KC, Gressel S, Cramer P, Schwalb B (2020). Native molecule sequencing by nano-ID reveals "
    "synthesis and stability of RNA isoforms. Genome Research."
)
