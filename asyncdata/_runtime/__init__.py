"""What every stage stands on: tasks, threads, buffers, statistics and errors."""
