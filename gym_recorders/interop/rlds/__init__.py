"""RLDS datasets, as TensorFlow Datasets stores them."""

from gym_recorders.interop.rlds.reader import Reader
from gym_recorders.interop.rlds.writer import write

WANTS_FINALS_OF = ("observations", "images")

__all__ = ["WANTS_FINALS_OF", "Reader", "write"]
