"""The row that each env is in the middle of, for a `ChosenWriter`."""

from collections.abc import Collection

from gym_recorders.spaces.leaves import Array
from gym_recorders.writer.stretches import Stretch, blank
from gym_recorders.writer.values import Checked, ColumnKey, Columns


class OpenRows:
    """Holds each env's latest state, and then its action, until the step's outcome is known.

    What it returns may be the very arrays that it was given, so neither side changes them.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        # The newest values of each column that every step has, with their envs. They are spread
        # out only once other envs come, which spares a chosen episode's frames two copies.
        self._newest: dict[ColumnKey, tuple[Array, Checked]] = {}
        self._by_env: Columns = {}

    def put(self, envs: Array, columns: Columns, replacing: str | None = None) -> None:
        """Sets some envs' entries. It is safe to repeat.

        `replacing` is "infos" or "extras", if those that are not among the columns are to go.
        """
        for key, (values, present) in list(self._by_env.items()):
            if key[0][0] == replacing and key not in columns and present is not None:
                values[envs], present[envs] = blank(1, values).values, False
                if not present.any():
                    del self._by_env[key]
        for key, checked in columns.items():
            if key[1] is None:
                self._spread_unless(key, envs)
                self._newest[key] = (envs, checked)
            else:
                self._spread(key, envs, checked)

    def take(self, envs: Array, kinds: Collection[str] | None = None) -> Stretch:
        """Returns some envs' entries of all columns, or of some kinds such as "images"."""
        newest = {}
        for key in list(self._newest):
            is_wanted = kinds is None or key[0][0] in kinds
            if is_wanted and (found := self._spread_unless(key, envs)):
                newest[key] = found
        by_env = {
            key: checked
            for key, checked in self._by_env.items()
            if key not in newest and (kinds is None or key[0][0] in kinds)
        }
        return Stretch(len(envs), Stretch(self._count, by_env).take(envs).columns | newest)

    def _spread_unless(self, key: ColumnKey, envs: Array) -> Checked | None:
        """Returns the newest values if they are those of these envs, and else spreads them."""
        own_envs, checked = self._newest.get(key, (envs, None))
        if checked is None or own_envs.tobytes() == envs.tobytes():
            return checked
        self._spread(key, own_envs, checked)
        self._newest.pop(key, None)
        return None

    def _spread(self, key: ColumnKey, envs: Array, checked: Checked) -> None:
        if key not in self._by_env:
            empty = blank(self._count, checked.values)
            self._by_env[key] = Checked(empty.values) if key[1] is None else empty
        values, present = self._by_env[key]
        values[envs] = checked.values
        if present is not None:
            present[envs] = True if checked.present is None else checked.present
