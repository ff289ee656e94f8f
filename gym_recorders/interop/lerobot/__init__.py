"""LeRobot's datasets."""

from gym_recorders.interop.lerobot.reader import Reader
from gym_recorders.interop.lerobot.writer import write

__all__ = ["Reader", "write"]
