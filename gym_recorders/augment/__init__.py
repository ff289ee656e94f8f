"""Random changes to frames, as a `transform` of `Windows.batches`.

Each takes the names of the batch's frames first. Each item gets its own draw, which all frames of
its window share, and all names that are given together. The dtype stays as it is.
"""

from gym_recorders.augment.colour import ColorJitter
from gym_recorders.augment.geometry import RandomCrop, RandomShift, Resize

__all__ = ["ColorJitter", "RandomCrop", "RandomShift", "Resize"]
