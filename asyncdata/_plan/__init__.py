"""The immutable description of a pipeline: nodes, options and seeds."""
