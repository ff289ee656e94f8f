"""OGBench's flat files."""
