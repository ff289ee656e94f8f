"""Writing infos or extras a row at a time, without visiting the keys that the row lacks."""

from gym_recorders.spaces.leaves import Array
from gym_recorders.writer.column import ColumnWriter
from gym_recorders.writer.part import PartWriter
from gym_recorders.writer.values import Columns


class MaskedRows:
    """Remembers which infos, or which extras, the newest rows have. A `RowWriter` has both."""

    def __init__(self, part: PartWriter) -> None:
        self._part = part
        self._written: dict[int, set[ColumnWriter]] = {}

    def columns_in(self, row: int) -> set[ColumnWriter]:
        return self._written.get(row, set())

    def write(self, row: int, values: Columns, envs: Array | None = None) -> None:
        """Fills a row, or only the envs of a mask, over whatever an earlier call left there."""
        found = self._part.columns_for(values)
        columns = self.columns_in(row) | found.keys()
        self._written = {at: of for at, of in self._written.items() if at >= row - 1} | {
            row: columns
        }
        for column in columns:
            column.write_row(row, found.get(column), envs)
