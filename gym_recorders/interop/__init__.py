"""Copying, and one module for each other format or framework, imported when it is used."""
