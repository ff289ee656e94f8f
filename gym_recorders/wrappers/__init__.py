"""The three wrappers, their single-env shells, and episode boundaries."""
