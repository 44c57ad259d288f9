"""Writing a dataset to a folder, so that a job goes on after any crash."""
