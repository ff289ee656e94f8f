"""A space as named columns: its leaves, subsets, JSON, and values as they are stored."""
