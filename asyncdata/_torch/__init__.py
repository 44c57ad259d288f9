"""torch's `DataLoader`, as a layer over our datasets."""
