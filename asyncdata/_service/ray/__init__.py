"""Running on several machines. Ray places actors and reports lost ones, and this package recovers."""
