"""`Dataset`, `Episode`, windows, batches and statistics."""
