"""What is done to values: measuring, copying, stacking and padding them."""
