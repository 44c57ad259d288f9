"""What users hold: `Dataset`, the source functions and the iterators."""
