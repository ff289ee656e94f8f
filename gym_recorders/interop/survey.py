"""A look at all episodes of a source, for what no single one of them can tell."""

import collections
import contextlib
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.errors import DatasetError
from gym_recorders.interop.foreign import Names, Reader
from gym_recorders.interop.problems import SourceError, reading
from gym_recorders.spaces.leaves import is_image


class Survey(NamedTuple):
    """What an import settles before it writes.

    Attributes:
        dtypes: For columns of numbers, one that holds those of all episodes.
        has_rewards: Whether any episode has them.
        horizon: The time limit, if it is known.
    """

    dtypes: dict[Names, np.dtype[Any]]
    has_rewards: bool
    horizon: int | None


def survey(reader: Reader) -> Survey:
    dtypes: dict[Names, np.dtype[Any]] = {}
    has_rewards = False
    # The number of episodes of each length whose one flag may stand for a time limit.
    flagged: collections.Counter[int] = collections.Counter()
    longest, passed_over = 0, set[Names]()
    for index in range(0 if reader.is_uniform or reader.manifest else reader.count):
        # The import itself reports a damaged episode, or skips it.
        with contextlib.suppress(SourceError), reading(reader.path):
            episode = reader.episode(index)
            longest = max(longest, episode.steps)
            flagged[episode.steps] += bool(episode.ending_is_guess and episode.terminated)
            for names, column in episode.columns.items() if episode.steps else ():
                kind = reader.keys_of(names)[0]
                has_rewards |= kind == "rewards"
                if kind in ("observations", "actions") and names not in passed_over:
                    passed_over.add(names)  # frames and text, and what fails to read
                    first = column[:1]
                    if first.dtype.kind in "biuf" and not is_image(first.dtype, first.shape[1:]):
                        passed_over.remove(names)
                        dtypes[names] = np.result_type(dtypes.get(names, first.dtype), first.dtype)
    horizon = reader.source.max_episode_steps or reader.horizon
    if horizon is None and flagged[longest] > 1:
        raise DatasetError(
            f"{reader.path} has one flag for both kinds of ending, and {flagged[longest]:,} "
            f"episodes end at exactly {longest:,} steps, as under a time limit. If that is the "
            f"env's limit, give max_episode_steps={longest} (--max-episode-steps). If they "
            f"terminated, give {longest + 1}"
        )
    return Survey(dtypes, has_rewards, horizon)
