"""When episodes end: in steps of the training, and in time."""

from __future__ import annotations

import time
from typing import Any

from gym_recorders.spaces.leaves import Array


class Clock:
    """Counts env steps as a training does, whether they are recorded or not."""

    FACTS = ("global_step", "end_time")

    def __init__(self, first_step: int) -> None:
        self.steps = first_step

    def now(self, uncounted: int | Array = 0) -> dict[str, Any]:
        """Returns those fields of the table for episodes that end now, after some more steps."""
        return {"global_step": self.steps + uncounted, "end_time": time.time()}
