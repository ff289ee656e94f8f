"""The kinds of file that other formats are made of."""
