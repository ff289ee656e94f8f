"""The catalog of an opened dataset's parts, and reading their columns through a cache."""
