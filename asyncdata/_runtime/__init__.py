"""One run of a pipeline: its event loops, tasks, threads and meters."""
