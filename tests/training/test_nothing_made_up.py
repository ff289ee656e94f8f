"""Transitions and returns to go offer nothing that was not recorded."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete

import gym_recorders as gr


@pytest.fixture
def walks(path):
    """Each step adds 1 and pays 1. Only the first walk has its final observation."""
    with gr.DatasetWriter(path, Discrete(99), Discrete(2)) as writer:
        writer.add_episode([0, 1, 2], [0, 0], [1, 1], terminated=False, truncated=True)
        for states, terminated, truncated in [
            ([10, 11, 12, 13], False, True),
            ([20], False, True),
            ([30, 31], True, False),
            ([40, 41], False, False),
        ]:
            ones = [1] * len(states)
            ending = {"terminated": terminated, "truncated": truncated}
            writer.add_episode(states, ones, ones, missing_finals=["observations"], **ending)
    return gr.open_dataset(path)


@pytest.mark.parametrize(
    ("n_step", "reached"), [(1, [1, 2, 11, 12, 13, 41]), (3, [2, 2, 13, 13, 13, 41])]
)
def test_a_span_ends_at_the_last_real_observation(walks, n_step, reached):
    batch = walks.transitions(n_step=n_step, gamma=0.5)[:]
    assert batch["observations"].tolist() == [0, 1, 10, 11, 12, 30, 31, 40]
    assert batch["terminations"].tolist() == [0, 0, 0, 0, 0, n_step > 1, 1, 0]
    going_on = {name: values[batch["episode_id"] != 3] for name, values in batch.items()}
    assert going_on["next_observations"].tolist() == reached
    taken = going_on["next_observations"] - going_on["observations"]
    assert going_on["discounts"].tolist() == (0.5**taken).tolist()
    assert going_on["rewards"].tolist() == (2 - 2 * 0.5**taken).tolist()
    assert going_on["truncations"].tolist() == np.isin(reached, [2, 13, 41]).tolist()
    assert not going_on["next_observations_is_pad"].any()


def test_without_any_transition_it_says_so(walks):
    with pytest.raises(ValueError, match="No step has its next observation"):
        walks[[2]].transitions()


def test_an_interrupted_episode_has_no_returns_to_go(walks):
    to_go = gr.returns_to_go()
    view = walks.with_columns({"extras/rtg": to_go})
    assert view.windows({"extras/rtg": 0})[:]["extras/rtg"].tolist() == [2, 1, 4, 3, 2, 1, 1, 2, 1]
    assert to_go(walks[1][1:3]).tolist() == [3, 2]
    with pytest.raises(ValueError, match="was interrupted"):
        walks.with_columns({"extras/rtg": lambda episode: to_go(episode) / 10})
    with pytest.raises(ValueError, match="All of these episodes were interrupted"):
        walks[4:].with_columns({"extras/rtg": to_go})
