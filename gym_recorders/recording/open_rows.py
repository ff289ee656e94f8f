"""The row that each env is in the middle of, for a `ChosenWriter`."""

from gym_recorders.format.record import STATES
from gym_recorders.spaces.leaves import Array
from gym_recorders.writing.stretches import Stretch, blank
from gym_recorders.writing.values import Checked, Columns


class OpenRows:
    """Holds each env's latest state, and then its action, until the step's outcome is known."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._columns: Columns = {}

    def put(self, envs: Array, columns: Columns, replacing: str | None = None) -> None:
        """Sets some envs' entries. It is safe to repeat.

        `replacing` is "infos" or "extras", if those that are not among the columns are to go.
        """
        for key, (values, present) in list(self._columns.items()) if replacing else ():
            if key[0][0] == replacing and key not in columns and present is not None:
                values[envs], present[envs] = blank(1, values).values, False
                if not present.any():
                    del self._columns[key]
        for key, checked in columns.items():
            if key not in self._columns:
                empty = blank(self._count, checked.values)
                self._columns[key] = Checked(empty.values) if key[1] is None else empty
            values, present = self._columns[key]
            values[envs] = checked.values
            if present is not None:
                present[envs] = True if checked.present is None else checked.present

    def take(self, envs: Array) -> Stretch:
        return Stretch(self._count, self._columns).take(envs)

    def states(self, envs: Array) -> Stretch:
        states = {key: checked for key, checked in self._columns.items() if key[0][0] in STATES}
        return Stretch(self._count, states).take(envs)
