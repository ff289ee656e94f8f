"""Batches whose items come from several windows."""

import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gym_recorders.arguments import check_weights
from gym_recorders.format.agreement import names_difference
from gym_recorders.hashing import Stream, choose, uniform
from gym_recorders.public import public
from gym_recorders.spaces.leaves import Array, Keys, name_of
from gym_recorders.training.batches import Batch, Batches, Draws, Needs, Picks, Transform
from gym_recorders.training.windows import Windows


def mix(sources: Sequence[Windows], weights: ArrayLike | None = None) -> "Mixture":
    """Returns a mixture of windows, to draw batches from.

    Args:
        sources: Windows whose items have the same names and shapes. Each keeps its normalization.
        weights: The share of the items that each source gives, whatever its size. The default
            gives them equal shares.

    Examples:
        >>> import gym_recorders as gr
        >>> dataset = gr.open_dataset("cartpole.zarr")
        >>> mixture = gr.mix([dataset[:2].transitions(), dataset[2:].transitions()], [0.7, 0.3])
        >>> batch = mixture.batches(64, num_batches=100)[0]
        >>> batch["observations"].shape, sorted(set(batch["source"].tolist()))
        ((64, 4), [0, 1])
    """
    is_list = isinstance(sources, list | tuple) and sources
    if not (is_list and all(isinstance(source, Windows) for source in sources)):
        raise TypeError(
            f"mix takes a list of what windows() or transitions() gave, got {reprlib.repr(sources)}"
        )
    shares = np.ones(len(sources)) if weights is None else weights
    return Mixture(list(sources), check_weights(shares, len(sources), "sources"))


@public()
class Mixture:
    """Several windows with a weight each. `mix` makes one, and has an example."""

    def __init__(self, sources: list[Windows], weights: Array) -> None:
        self._sources = sources
        self._cumulative = np.cumsum(weights)
        # Each source's first item shows its form, and the dtypes that hold those of all.
        firsts = [source[:1] for source in sources]
        forms = [_form(first) for first in firsts]
        if ("source",) in forms[0]:
            raise ValueError("A mixture adds the name 'source', so its windows cannot have it")
        for index, form in enumerate(forms):
            if differing := form.items() ^ forms[0].items():
                keys = min((keys for keys, _ in differing), key=name_of)
                raise ValueError(
                    f"Sources 0 and {index} differ in {name_of(keys)}: "
                    f"{forms[0].get(keys, 'absent')} and {form.get(keys, 'absent')}. Give their "
                    "windows the same names, shapes and kinds of number"
                )
        seen: dict[str, list[str]] = {}
        for names in (source._entry_names() for source in sources):  # noqa: SLF001
            if difference := names_difference(seen, names):
                raise ValueError(f"These sources cannot be mixed: in one {difference}")
            seen |= names
        self._like = _merge(firsts[0], firsts, [np.array([i]) for i in range(len(firsts))])

    def batches(
        self,
        batch_size: int,
        *,
        num_batches: int,
        seed: int = 0,
        transform: Transform | Sequence[Transform] | None = None,
        workers: int | None = None,
        rank: int = 0,
        world_size: int = 1,
    ) -> Batches:
        """Draws a source for each item, and then one of its items, with replacement.

        The arguments are those of `Windows.batches`. Each batch also has `source`, `(batch_size,)`:
        the index of each item's source, to which its `episode_id` refers.
        """
        each = [source.reader.needs for source in self._sources]
        sizes = [needs.item_bytes or 0 for needs in each]
        needs = Needs(
            is_remote=any(needs.is_remote for needs in each),
            has_frames=any(needs.has_frames for needs in each),
            item_bytes=max(sizes) if all(sizes) else None,
        )
        draws = Draws(batch_size, num_batches, seed, rank, world_size)
        return Batches(self._batch, needs, draws, transform, workers)

    def __repr__(self) -> str:
        return f"<Mixture of {self._sources}>"

    def _batch(self, picks: Picks) -> Batch:
        owners = choose(self._cumulative, uniform(picks.keys, Stream.SOURCE))
        pieces, places = [], []
        for index, source in enumerate(self._sources):
            if (at := np.flatnonzero(owners == index)).size:
                own = Picks(picks.numbers[at], picks.keys[at])
                pieces.append(source._drawn(own))  # noqa: SLF001 (users must not rely on it)
                places.append(at)
        batch: Batch = _merge(self._like, pieces, places)
        return batch | {"source": owners}


def _form(tree: Any, keys: Keys = ()) -> dict[Keys, str]:
    if isinstance(tree, dict | tuple):
        inner = tree.items() if isinstance(tree, dict) else enumerate(tree)
        return {k: form for key, x in inner for k, form in _form(x, (*keys, key)).items()}
    if isinstance(tree, list):
        return {keys: "a list"}
    # Floats of two widths mix well, but bytes up to 255 and floats up to 1 do not.
    kind = {"f": "floats", "b": "bools"}.get(tree.dtype.kind, "integers")
    return {keys: f"{kind} of shape {tree.shape[1:]}"}


def _merge(like: Any, pieces: list[Any], places: list[Array]) -> Any:
    """Puts the items of several batches at their places in one."""
    if isinstance(like, dict):
        return {key: _merge(like[key], [x[key] for x in pieces], places) for key in like}
    if isinstance(like, tuple):
        return tuple(_merge(x, [y[i] for y in pieces], places) for i, x in enumerate(like))
    if isinstance(like, list):
        items = [item for piece in pieces for item in piece]
        return [items[index] for index in np.concatenate(places).argsort().tolist()]
    out = np.empty((sum(map(len, places)), *like.shape[1:]), np.result_type(like, *pieces))
    for piece, at in zip(pieces, places, strict=True):
        out[at] = piece
    return out
