"""Whether a dataset is sound: its files and table, and its episodes against their env."""
