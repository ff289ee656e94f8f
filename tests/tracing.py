"""Tracing, with which tests interrupt the package at a chosen call or line."""

import contextlib
import gc
import sys


@contextlib.contextmanager
def traced_by(trace):
    tracer = sys.gettrace()
    gc.disable()  # or the interrupt might land in the __del__ of an earlier recorder
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(tracer)
        gc.enable()
