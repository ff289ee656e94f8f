"""What differs on Windows."""

import multiprocessing
import os
import re

import pytest

needs_posix = pytest.mark.skipif(os.name == "nt", reason="needs fork, signals, links or pipes")

FORK = None if os.name == "nt" else multiprocessing.get_context("fork")


def native_paths(pattern):
    """Returns a regular expression whose slashes match this system's separator."""
    return pattern.replace("/", re.escape(os.sep))
