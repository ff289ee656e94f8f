"""From calls of `reset` and `step` to the rows of a part."""
