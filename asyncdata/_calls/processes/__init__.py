"""`executor="process"`: workers that are started afresh, never forked, and never import `__main__`."""
