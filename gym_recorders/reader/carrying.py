"""Taking decoded entries over from a dataset as it was before a refresh."""

from typing import NamedTuple

import numpy as np

from gym_recorders.reader.slots import Region
from gym_recorders.spaces.leaves import Array


class Decoded(NamedTuple):
    """What a `JoinedArray` has decoded so far.

    Attributes:
        values: An entry for each slot.
        is_filled: For each group of slots, whether its entries are there.
        group: The number of slots in a group.
        regions: Where each stored array lies, by its dataset's path, its part and its own path.
    """

    values: Array
    is_filled: Array
    group: int
    regions: dict[tuple[str, str, str], Region]


def carry_over(before: Decoded, now: Decoded) -> None:
    """Copies what is filled and still holds. Other processes may be filling `now` meanwhile."""
    group, forms = now.group, [(x.group, x.values.dtype, x.values.shape[1:]) for x in (before, now)]
    if forms[0] != forms[1]:
        return
    for source in now.regions.keys() & before.regions.keys():
        old, new = before.regions[source], now.regions[source]
        if old.rows > new.rows:
            continue
        # A group that was partly committed then has more entries now.
        groups = old.lane_size // group if old.rows == new.rows else old.rows // group
        marks = new.of(now.is_filled, group)[:, :groups]
        wanted = old.of(before.is_filled, group)[:, :groups] & ~marks
        if wanted.any():
            target, values = (
                region.of(x.values.view(np.uint8).reshape(len(x.is_filled), -1), group)[:, :groups]
                for region, x in ((new, now), (old, before))
            )
            np.copyto(target, values, where=wanted[..., None])
            marks[wanted] = True
