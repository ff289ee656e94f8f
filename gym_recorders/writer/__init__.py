"""Blocks in memory, the background thread, commits, and `DatasetWriter`."""
