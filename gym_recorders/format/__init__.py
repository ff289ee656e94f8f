"""What is on disk, as docs/format.md describes it."""
