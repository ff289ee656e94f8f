"""Writing episodes that come from somewhere other than a running env."""

import numbers
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Self, Unpack

import numpy as np

from gym_recorders.format.record import STATES, CommitRecord
from gym_recorders.format.schema import schema_of
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.json_values import plain_json
from gym_recorders.spaces.leaves import Array, Keys, Space, leaves, name_of, pick
from gym_recorders.spaces.serialization import DTYPES, storable, to_json
from gym_recorders.spaces.subsets import find
from gym_recorders.spaces.trees import flatten_tree
from gym_recorders.stores.locations import Location, open_store
from gym_recorders.writing.column import ColumnWriter
from gym_recorders.writing.entries import Flattener
from gym_recorders.writing.fork_guard import ForkGuard
from gym_recorders.writing.masked import MaskedColumns, filled
from gym_recorders.writing.options import Options, WriterOptions
from gym_recorders.writing.part import PartWriter
from gym_recorders.writing.part_folder import PartFolder
from gym_recorders.writing.planning import ValueType

_ONLY_ENV = np.zeros(1, np.intp)


class _Stretch(NamedTuple):
    """Checked steps: each column's stored values, and their mask if it has one."""

    steps: int
    columns: dict[ColumnWriter, tuple[Array, Array | None]]
    rewards: Array


class DatasetWriter(ForkGuard):
    """Writes episodes to a dataset without an env, in the same format as the recorders.

    Args:
        path: A folder or URL. An existing dataset is appended to.
        observation_space: The space of one observation, or None to store none.
        action_space: The space of one action, or None to store none.
        env_spec: What `Dataset.env_spec` gives back, such as `{"id": "CartPole-v1"}`.
        render_fps: The frame rate of the images, if it is known.
        **options: `part`, `metadata`, `compression`, `compression_level`, `buffer_bytes`,
            `flush_interval` and `storage_options`, as for `RecordDataset`.

    Example:
        >>> import gym_recorders as gr
        >>> from gymnasium.spaces import Discrete
        >>> with gr.DatasetWriter("walk.zarr", Discrete(9), Discrete(2)) as writer:
        ...     writer.add_episode([4, 5, 6], [1, 1], [0.0, 1.0], terminated=True, truncated=False)
        >>> gr.open_dataset("walk.zarr")[0].observations
        array([4, 5, 6])
    """

    def __init__(
        self,
        path: Location,
        observation_space: Space | None,
        action_space: Space | None,
        *,
        env_spec: Mapping[str, Any] | None = None,
        render_fps: float | None = None,
        **options: Unpack[WriterOptions],
    ) -> None:
        super().__init__()
        self._options = Options.check(options)
        given = {"observations": observation_space, "actions": action_space}
        self._spaces = {
            kind: storable(space, kind) for kind, space in given.items() if space is not None
        }
        documents = {kind: to_json(space) for kind, space in self._spaces.items()}
        self._record = CommitRecord(
            self._options.codec,
            documents.get("observations"),
            documents.get("actions"),
            env_spec=None if env_spec is None else plain_json(dict(env_spec)),
            render_fps=None if render_fps is None else float(render_fps),
            metadata=self._options.metadata,
            env_indices=[0],
        )
        self._types = {
            keys: ValueType.of_space(leaf)
            for kind, space in self._spaces.items()
            for keys, leaf in leaves(space, (kind,)).items()
        }
        self._masked: list[MaskedColumns] = []
        self._part: PartWriter | None = None
        self._last: dict[ColumnWriter, Array] = {}
        self._part_folder = PartFolder(
            open_store(path, options.get("storage_options")), self._options.part
        )
        schema = {"observation_space": None, "action_space": None} | schema_of(self._record)
        self._part_folder.join(self._record, schema, None)

    def add_episode(
        self,
        observations: Any,
        actions: Any,
        rewards: Any,
        *,
        terminated: bool,
        truncated: bool,
        images: Mapping[str, Any] | None = None,
        infos: Any = None,
        extras: Any = None,
        seed: int | None = None,
        interrupted: bool = False,
        missing_finals: Collection[str] = (),
    ) -> None:
        """Adds an episode of T steps, or the last T steps of one begun with `add_steps`.

        If a value does not fit, nothing is added.

        Args:
            observations: `(T + 1, ...)` for each leaf, nested like the space.
            actions: `(T, ...)` for each leaf.
            rewards: `(T,)`.
            terminated: Whether the last step terminated.
            truncated: Whether the last step was truncated.
            images: `(T + 1, H, W, ...)` by name. The first steps settle their shapes and dtypes.
            infos: A dict of `(T + 1, ...)` with optional `_key` masks, or a list of T + 1 dicts.
                A single value stands for every step.
            extras: Like `infos`, with T entries.
            seed: What a single env would be reset with to replay the episode.
            interrupted: Whether the episode was cut short. That sets its last truncation, as
                does an episode with neither flag.
            missing_finals: The columns, such as `"observations"` or `"images/wrist"`, whose last
                entry does not exist. Give these T entries.
        """
        if interrupted and terminated:
            raise ValueError("An episode cannot be both terminated and interrupted")
        if seed is not None and not (isinstance(seed, numbers.Integral) and 0 <= seed < 2**64):
            raise ValueError(f"seed must be None or an integer from 0 to 2**64 - 1, got {seed!r}")
        values = dict(observations=observations, actions=actions, rewards=rewards)
        values |= dict(images=images, infos=infos, extras=extras)
        part, stretch = self._check(values, missing_finals)
        interrupted = interrupted or not (terminated or truncated)
        self._write(part, stretch, (bool(terminated), truncated or interrupted, interrupted, seed))

    def add_steps(
        self,
        observations: Any,
        actions: Any,
        rewards: Any,
        *,
        images: Mapping[str, Any] | None = None,
        infos: Any = None,
        extras: Any = None,
    ) -> None:
        """Adds T steps to an episode that `add_episode` will end, for one too large for memory.

        The arguments are those of `add_episode`, with T entries each.

        Example:
            >>> import gym_recorders as gr
            >>> from gymnasium.spaces import Discrete
            >>> with gr.DatasetWriter("walk.zarr", Discrete(9), Discrete(2)) as writer:
            ...     writer.add_steps([4, 5], [1, 1], [0.0, 0.0])
            ...     writer.add_episode([6, 7], [1], [1.0], terminated=True, truncated=False)
            >>> gr.open_dataset("walk.zarr")[0].observations
            array([4, 5, 6, 7])
        """
        values = dict(observations=observations, actions=actions, rewards=rewards)
        values |= dict(images=images, infos=infos, extras=extras)
        self._write(*self._check(values, None), None)

    def flush(self) -> None:
        """Returns once every episode added so far is durable."""
        self._check_open()
        if self._part and self._part.started:
            self._part.flush()

    def close(self) -> None:
        """Commits and stops. An episode that was not ended is kept as interrupted."""
        if self._mark_closed() and (part := self._part):
            nothing_more = _Stretch(0, {}, np.zeros(0))
            part.close(lambda: self._write(part, nothing_more, (False, True, True, None)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check(
        self, values: dict[str, Any], missing_finals: Collection[str] | None
    ) -> tuple[PartWriter, _Stretch]:
        """Checks and encodes steps. `missing_finals` is None if they do not end the episode."""
        self._check_open()
        batches = self._batches(values)
        rewards = batches[("rewards",)] = to_numpy(values["rewards"])
        if rewards.ndim == 0:
            raise ValueError("rewards must have an entry for each step")
        steps, has_end = len(rewards), missing_finals is not None
        short = _columns_under(missing_finals or (), [*batches, ("infos",)])
        counts = {
            keys: steps + (has_end and keys[0] in STATES and keys not in short)
            for keys in [*batches, ("infos",), ("extras",)]
        }
        for keys, batch in batches.items():
            if hasattr(batch, "__len__") and len(batch) != counts[keys]:
                hint = f" (or {steps}, with missing_finals=)" if counts[keys] > steps else ""
                raise ValueError(
                    f"{name_of(keys)} has {len(batch)} entries, but {steps} rewards "
                    f"call for {counts[keys]}{hint}"
                )
        part = self._prepare(batches)
        part.raise_error()
        stretch = _Stretch(steps, {}, rewards)
        for keys, batch in batches.items():
            column = part.columns[keys, None]
            if counts[keys]:
                stretch.columns[column] = (column.encode(batch, counts[keys]), None)
        if has_end and not steps and part.cursor.starts[0] == part.cursor.rows:
            raise ValueError("An episode needs at least one step")
        for masked in self._masked:
            if values[masked.kind] is not None:
                flat = Flattener(values[masked.kind], counts[(masked.kind,)])
                masked.report(flat.problems)
                stretch.columns.update(masked.encode(part, flat.entries))
        part.start()
        return part, stretch

    def _batches(self, values: dict[str, Any]) -> dict[Keys, Any]:
        for kind in ("observations", "actions"):
            if kind not in self._spaces and values[kind] is not None:
                raise ValueError(f"{kind} were given, but the writer has no space for them")
        batches = {keys: pick(values[str(keys[0])], keys[1:], str(keys[0])) for keys in self._types}
        return batches | _image_leaves(values["images"] or {})

    def _prepare(self, batches: dict[Keys, Any]) -> PartWriter:
        """Sets the part up with the images of its first steps, or checks that they are the same."""
        images = {keys: batch for keys, batch in batches.items() if keys[0] == "images"}
        if self._part is None or not self._part.started:
            self._masked = [MaskedColumns(kind, strict=True) for kind in ("infos", "extras")]
            types = {keys: ValueType(x.dtype, x.shape[1:], True) for keys, x in images.items()}
            declared = self._types | types
            self._part = PartWriter(
                self._part_folder, self._record, declared, self._options, self.close
            )
        known = [keys for keys, _ in self._part.columns if keys[0] == "images"]
        if images.keys() != set(known):
            raise ValueError(
                f"Got the images {[name_of(keys[1:]) for keys in images]}, "
                f"but earlier steps had {[name_of(keys[1:]) for keys in known]}"
            )
        return self._part

    def _write(
        self, part: PartWriter, stretch: _Stretch, end: tuple[bool, bool, bool, int | None] | None
    ) -> None:
        before, steps = part.cursor, stretch.steps
        with np.errstate(all="ignore"):  # summed in order, as the recorders do
            total = np.cumsum(np.append(before.returns, stretch.rewards.astype(np.float64)))[-1:]
        after = before._replace(rows=before.rows + steps, returns=total)
        if after.starts[0] == after.rows:
            return

        def write() -> None:
            for column in list(part.columns.values()):
                self._write_column(column, stretch, before.rows, before.episodes if end else None)
            if end is None:
                part.publish(after)
                return
            terminated, truncated, interrupted, seed = end
            flags = np.array([terminated]), np.array([truncated])
            ending = after.ending(_ONLY_ENV, *flags, interrupted)
            if seed is not None:
                ending = ending._replace(
                    seeds=np.array([seed], np.uint64), seeded_starts=ending.starts
                )
            part.table.note(before.episodes, ending)
            part.publish(after.after_ending(_ONLY_ENV, after.rows))

        part.without_fail(write)

    def _write_column(
        self, column: ColumnWriter, stretch: _Stretch, row: int, episode: int | None
    ) -> None:
        steps = stretch.steps
        count = len(stretch.columns[column][0]) if column in stretch.columns else steps
        values, present = filled(column, stretch.columns, count)
        column.write_rows(row, values[:steps], present[:steps])
        if column.kind not in STATES:
            return
        if episode is None:
            if steps:
                self._last[column] = values[steps - 1 : steps].copy()
        elif column.kind == "infos":
            final = (values[steps:], present[steps:]) if count > steps else filled(column, {}, 1)
            column.write_finals(episode, *final)
        else:
            last = values[-1:] if count else self._last[column]
            column.write_finals(episode, last, np.array([count == steps]))


def _image_leaves(images: Any) -> dict[Keys, Array]:
    found = {}
    for keys, value in flatten_tree(images, ("images",)).items():
        frames = to_numpy(value)
        is_named = len(keys) > 1 and all(type(key) in (str, int) for key in keys)
        if not is_named or frames.ndim < 3 or frames.dtype.name not in DTYPES:
            raise ValueError(
                f"images must map names to arrays of shape (steps, height, width, ...); "
                f"{name_of(keys)} is {frames.dtype} of shape {frames.shape}"
            )
        found[keys] = frames.astype(frames.dtype.name, copy=False)
    return found


def _columns_under(names: Collection[str], columns: list[Keys]) -> set[Keys]:
    found = set()
    for name in [names] if isinstance(names, str) else names:
        prefix = find(name, columns)
        if prefix is None or prefix[0] not in STATES:
            raise ValueError(f"missing_finals names {name!r}, which is no observation or image")
        found |= {keys for keys in columns if keys[: len(prefix)] == prefix}
    return found
