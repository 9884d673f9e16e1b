"""The database, the state of jobs, and the data folder."""
