"""The operators, one a file: its plan node and its stage, side by side."""
