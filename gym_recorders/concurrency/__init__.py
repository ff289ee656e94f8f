"""Threads, users' executors and progress bars."""
