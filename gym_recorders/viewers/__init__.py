"""Showing a dataset: its summary, plots, videos and reports."""
