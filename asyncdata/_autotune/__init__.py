"""The tuner: statistics in, settings out. Only `driver` touches a running pipeline."""
