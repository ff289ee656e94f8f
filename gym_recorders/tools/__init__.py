"""Copying, editing, checking and replaying whole datasets, and recording rollouts."""
