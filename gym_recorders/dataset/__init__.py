"""`open_dataset`, `Dataset` and `Episode`."""
