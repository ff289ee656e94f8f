"""What `RecordDataset` and `RecordImages` have in common."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NoReturn, Self

from gymnasium.vector import AutoresetMode

from gym_recorders.envs.adapter import VectorAdapter
from gym_recorders.recorder.capture import Capture
from gym_recorders.recorder.group import RecorderGroup
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.leaves import Array
from gym_recorders.stores.locations import Location, open_store
from gym_recorders.wrappers.base import EnvWrapper
from gym_recorders.wrappers.hooks import Hooks
from gym_recorders.writer.options import WriterOptions


class RecorderOptions(WriterOptions, total=False):
    """The keyword arguments of both recorders."""

    env_indices: Sequence[int] | Array | None
    episode_trigger: Callable[[int], Any] | None
    keep: Callable[[dict[str, Any]], Any] | None
    max_bytes: float | None
    rewards: str | None
    render_fps: float | None
    names: Mapping[str, Sequence[str]] | None


class RecordingWrapper(EnvWrapper):
    """The base of both recorders. It joins the group of one further in that has the same path."""

    def __init__(
        self,
        env: Any,
        autoreset_mode: AutoresetMode | str | None,
        ignore_terminations: bool,
        make_capture: Callable[[VectorAdapter], Capture],
        path: Location,
        options: Mapping[str, Any],
    ) -> None:
        super().__init__(env, autoreset_mode, ignore_terminations)
        store = open_store(path, options.get("storage_options"))
        adapter, capture = self._adapter, make_capture(self._adapter)
        if adapter.mode_is_assumed:
            raise ValueError(
                "The env does not say how it resets, and a wrong guess would store wrong episodes. "
                "Pass autoreset_mode=AutoresetMode.NEXT_STEP, SAME_STEP or DISABLED"
            )
        # None means "not given", except for the compression.
        defaults = RecorderOptions.__annotations__.keys() - {"compression"}
        given = {k: v for k, v in options.items() if v is not None or k not in defaults}
        if "env_indices" in given:
            given["env_indices"] = _check_env_indices(given["env_indices"], adapter.num_envs)
        groups = [
            vars(layer)["_group"] for layer in adapter.layers if isinstance(layer, RecordingWrapper)
        ]
        shared = [group for group in groups if group.location == store.location]
        if shared:
            shared[0].join(capture, given)
        self._group: RecorderGroup = shared[0] if shared else RecorderGroup(store, capture, given)
        self._hooks = Hooks._make([*self._group.outermost_hooks(), self._group.close])

    @property
    def spec(self) -> Any:
        """The env's own spec, so that an env made from it does not record."""
        return self._adapter.env.spec

    def annotate(self, /, **values: Any) -> None:
        """Stores values of your own with the next step, as `extras/<name>`.

        Steps without a name have False in the `_<name>` mask beside it. For a value that holds
        for a whole episode, see `label`.

        Args:
            **values: Numbers, arrays or text of shape `(num_envs, ...)`, or dicts of them.
                For a single env, the values themselves.

        Examples:
            >>> import gymnasium as gym, numpy as np, gym_recorders as gr
            >>> with gr.RecordDataset(gym.make_vec("CartPole-v1", 2), "run.zarr") as envs:
            ...     _ = envs.reset(seed=0)
            ...     envs.annotate(log_prob=[-0.5, -0.25])
            ...     _ = envs.step(np.array([0, 1]))
            >>> gr.open_dataset("run.zarr")[1].extras
            {'log_prob': array([-0.25]), '_log_prob': array([ True])}
        """
        self._group.annotate(values)

    def label(self, /, *, where: Any = None, **values: Any) -> None:
        """Labels the episode of the latest `reset` or `step`, also if that step ended it.

        A later label of the same name replaces an earlier one.

        Args:
            where: The envs to label, as a mask or as indices. The default is all.
            **values: Numbers, bools, text or small arrays, of shape `(num_envs, ...)` or one for
                all. For a single env, the values themselves.

        Examples:
            >>> import gymnasium as gym, gym_recorders as gr
            >>> env = gym.make("CartPole-v1", max_episode_steps=1)
            >>> with gr.RecordDataset(env, "run.zarr") as env:
            ...     _ = env.reset(), env.step(0)
            ...     env.label(task="balance", success=True)
            >>> gr.open_dataset("run.zarr")[0].labels
            {'task': 'balance', 'success': True}
        """
        self._group.label(values, where)

    def discard(self, where: Any = None) -> None:
        """Drops the episode of the latest `reset` or `step`, whether it is under way or has ended.

        It does not reset the env. Steps that were stored already stay on disk until a copy.

        Args:
            where: The envs whose episodes to drop, as a mask or as indices. The default is all.

        Examples:
            >>> import gymnasium as gym, gym_recorders as gr
            >>> with gr.RecordDataset(gym.make_vec("CartPole-v1", 3), "run.zarr") as envs:
            ...     _ = envs.reset(), envs.step(envs.action_space.sample())
            ...     envs.discard(where=[1])
            >>> [episode.env for episode in gr.open_dataset("run.zarr")]
            [0, 2]
        """
        self._group.discard(where)

    def flush(self) -> None:
        """Returns once every finished episode is durable, and visible to readers.

        Examples:
            >>> import gymnasium as gym, gym_recorders as gr
            >>> env = gr.RecordDataset(gym.make("CartPole-v1", max_episode_steps=1), "run.zarr")
            >>> _ = env.reset(), env.step(0)
            >>> env.flush()
            >>> len(gr.open_dataset("run.zarr"))
            1
            >>> env.close()
        """
        self._group.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> Literal[False]:
        self.close()
        return False

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        self._group.__reduce_ex__(protocol)  # its refusal, ahead of any of the env's own


def _check_env_indices(indices: Any, count: int) -> list[int]:
    array: Array = to_numpy(list(indices) if isinstance(indices, set | range) else indices)
    sound = array.ndim == 1 and array.size and array.dtype.kind in "iu"
    if not sound or array.min() < 0 or array.max() >= count or len(set(array)) < array.size:
        raise ValueError(
            f"env_indices must be distinct integers from 0 to {count - 1}, got {indices!r}"
        )
    return sorted(array.tolist())
