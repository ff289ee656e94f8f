"""Turning the values of a chunk into stored bytes, and back."""
