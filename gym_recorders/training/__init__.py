"""Windows of steps, their normalization, and batches in a fixed order."""
