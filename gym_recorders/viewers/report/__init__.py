"""The report: one HTML page, with its style and script."""
