"""The kinds of column, which the first of a column's keys names."""

from typing import NamedTuple

from gym_recorders.spaces.leaves import Keys


class Kind(NamedTuple):
    """What holds for all columns of one kind.

    Attributes:
        has_final: Whether an episode has one entry more than it has steps.
        has_mask: Whether only some entries have a value.
    """

    has_final: bool = False
    has_mask: bool = False

    @property
    def is_seen(self) -> bool:
        """Whether it is an observation or an image, whose final is marked if it is missing."""
        return self.has_final and not self.has_mask


# In the order in which datasets list their columns.
KINDS = {
    "observations": Kind(has_final=True),
    "actions": Kind(),
    "rewards": Kind(),
    "terminations": Kind(),
    "truncations": Kind(),
    "images": Kind(has_final=True),
    "infos": Kind(has_final=True, has_mask=True),
    "extras": Kind(has_mask=True),
}
MASKED = tuple(name for name, kind in KINDS.items() if kind.has_mask)


def kind_of(keys: Keys) -> Kind:
    return KINDS.get(keys[0]) or Kind()  # type: ignore[arg-type]
