"""Marks for what Windows lacks."""

import multiprocessing
import os

import pytest

needs_posix = pytest.mark.skipif(os.name == "nt", reason="needs fork, signals, links or pipes")

FORK = None if os.name == "nt" else multiprocessing.get_context("fork")
