"""The files that a job writes, one format a file."""
