"""The three public wrappers."""
