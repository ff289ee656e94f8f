"""A replay buffer against lists, through many rounds of its ring."""

import collections

import numpy as np
import pytest
from gymnasium import spaces

import gym_recorders as gr
from tests.comparing import assert_same

SHAPES = {
    "stack": ((4, 40, 40), np.uint8, 0, 1),
    "colour_stack": ((6, 30, 30), np.uint8, 0, 3),
    "last": ((35, 35, 4), np.uint8, 2, 1),
    "odd": ((41, 37, 3), np.uint8, 0, 41),
    "floats": ((1100,), np.float32, 0, 1100),
    "small": ((3,), np.float64, 0, 3),
}
SPACE = spaces.Dict({k: spaces.Box(0, 255, x[0], x[1]) for k, x in SHAPES.items()})
ACTIONS = spaces.Tuple([spaces.Discrete(10**6), spaces.Box(-1, 1, (2,))])


def changed(rng, values, axis, shift):
    """Moves a stack along. What is new is mostly like the newest, and at times noise or zeros."""
    values = np.moveaxis(values, axis, 0)
    new = values[-shift:].copy()
    places = rng.integers(new.size, size=rng.choice([0, 3, 9, new.size]))
    new.flat[places] = rng.integers(256, size=len(places))
    if new.dtype.kind == "f":
        new.flat[places[:2]] = [np.nan, -0.0][: len(places)]
    new = np.zeros_like(new) if rng.random() < 0.1 else new
    return np.moveaxis(np.concatenate([values[shift:], new]), 0, axis)


def moved(rng, observation):
    return {k: changed(rng, observation[k], *SHAPES[k][2:]) for k in SHAPES}


def fresh(rng):
    observation = moved(rng, {k: np.zeros(*x[:2]) for k, x in SHAPES.items()})
    return observation | {"small": rng.random(3)}


def stack(observations):
    return {k: np.stack([x[k] for x in observations]) for k in SHAPES}


def span(steps, id, count):
    found = [steps[id]]
    while len(found) < count and found[-1]["next"] is not None:
        found.append(steps[found[-1]["next"]])
    return found


def check(batch, at, steps, id, n_step):
    own = span(steps, id, n_step)
    for name, step in [("observations", own[0]), ("next_observations", own[-1])]:
        for key, values in batch[name].items():
            assert values[at].tobytes() == step[name][key].tobytes(), (name, key)
    assert batch["actions"][0][at] == id
    assert batch["rewards"][at] == sum(x["reward"] * 0.5**k for k, x in enumerate(own))
    assert batch["discounts"][at] == 0.5 ** len(own) * (not own[-1]["terminated"])
    assert batch["terminations"][at] == own[-1]["terminated"]
    assert batch["truncations"][at] == own[-1]["truncated"]


@pytest.mark.parametrize(
    ("envs", "capacity", "n_step", "alpha"),
    [(1, 1, 1, 0), (1, 50, 3, 0), (3, 4, 2, 0.5), (3, 100, 1, 0), (4, 61, 4, 1)],
)
def test_samples_are_what_was_added(envs, capacity, n_step, alpha):
    rng, steps, last = np.random.default_rng(capacity), [], [None] * envs
    buffer = gr.ReplayBuffer(SPACE, ACTIONS, capacity, n_step=n_step, gamma=0.5, alpha=alpha)
    seen, sizes = [fresh(rng) for _ in range(envs)], []
    for _ in range(400 // envs):
        following, flags = [moved(rng, x) for x in seen], rng.random((2, envs)) < 0.06
        ids, rewards = len(steps) + np.arange(envs), rng.integers(1, 9, envs)
        actions = ids, np.zeros((envs, 2), np.float32)
        buffer.add(stack(seen), actions, rewards, *flags, stack(following))
        for env in range(envs):
            if before := last[env]:
                is_reset = seen[env] is not before["next_observations"]
                before["next"] = None if is_reset else len(steps)
                before["truncated"] |= is_reset and not before["terminated"]
            last[env] = {"observations": seen[env], "next_observations": following[env]}
            last[env] |= {"terminated": flags[0, env], "truncated": flags[1, env], "next": None}
            last[env]["reward"] = rewards[env]
            steps.append(last[env])
            is_reset = flags[:, env].any() or rng.random() < 0.03
            seen[env] = fresh(rng) if is_reset else following[env]
        assert len(buffer) == min(len(steps), capacity)
        batch, sequences = buffer.sample(4), buffer.sample(1, length=3)
        assert batch["id"].min() >= len(steps) - capacity
        for at, id in enumerate(batch["id"]):
            check(batch, at, steps, id, n_step)
        buffer.update_priorities(batch["id"], rng.random(4))
        own = span(steps, sequences["id"][0], 3)
        assert sequences["rewards_is_pad"][0].tolist() == [at >= len(own) for at in range(3)]
        for at in range(3):
            id = next(i for i, x in enumerate(steps) if x is own[min(at, len(own) - 1)])
            check(sequences, (0, at), steps, id, n_step)
        sizes.append(buffer.nbytes)
    raw = sum(values.nbytes for values in seen[0].values())
    assert max(sizes) < 1.2 * raw * (capacity + 4 * envs)


def test_it_finds_stacks_and_small_changes_and_noise_costs_little_more():
    rng, sizes = np.random.default_rng(0), {}
    noise = rng.integers(0, 256, (2004, 84, 84), np.uint8)
    game = np.tile(noise[0], (2004, 1, 1))
    game[np.arange(2004), np.arange(2004) % 84, :8] = 0
    for name, frames in {"noise": noise, "game": game}.items():
        for axis in (0, 2):
            stacks = np.lib.stride_tricks.sliding_window_view(frames, 4, 0)
            stacks = np.moveaxis(stacks, -1, axis + 1)
            space = spaces.Box(0, 255, stacks.shape[1:], np.uint8)
            buffer = gr.ReplayBuffer(space, spaces.Discrete(2), 500)
            for step in range(2000):
                buffer.add(stacks[step], 0, 0, False, False, stacks[step + 1])
            batch = buffer.sample(9, length=2)
            assert_same(batch["observations"][:, 0], stacks[batch["id"]])
            sizes[name, axis] = buffer.nbytes / 500
    assert max(sizes["noise", 0], sizes["noise", 2]) < 1.25 * 84 * 84
    assert max(sizes["game", 0], sizes["game", 2]) < 300


def numbers(count, **options):
    buffer = gr.ReplayBuffer(spaces.Discrete(10**6), spaces.Discrete(2), count, **options)
    add_numbers(buffer, count)
    return buffer


def add_numbers(buffer, count):
    for _ in range(count // 5):
        buffer.add(np.arange(5), [0] * 5, np.ones(5), [True] * 5, [False] * 5, np.arange(5) + 1)


@pytest.mark.parametrize("capacity", [10, 40_000])
def test_draws_follow_the_priorities(capacity):
    buffer, last = numbers(capacity, alpha=0.5), capacity - 1
    buffer.update_priorities(np.arange(capacity), np.zeros(capacity))
    buffer.update_priorities([0, 7, last], [-16e12, 1e12, 9e12])
    batch = buffer.sample(8000, beta=0.5)
    counts = collections.Counter(batch["id"].tolist())
    np.testing.assert_allclose([counts[0], counts[7], counts[last]], [4000, 1000, 3000], atol=2)
    assert batch["weights"][batch["id"] == 0][0] == pytest.approx(0.5)
    add_numbers(buffer, 5)  # in place of 0 to 4, with the highest priority so far
    buffer.update_priorities([0], [1e30])
    counts = collections.Counter(buffer.sample(2400)["id"].tolist())
    np.testing.assert_allclose([counts[capacity], counts[7], counts[0]], [400, 100, 0], atol=2)


@pytest.mark.parametrize("alpha", [0, 0.6])
def test_the_same_seed_gives_the_same_samples(alpha):
    first, again, other = (numbers(100, alpha=alpha, seed=x).sample(20) for x in (1, 1, 2))
    assert_same(first, again)
    assert (first["id"] != other["id"]).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.update_priorities([1], [np.nan]), "NaN"),
        (lambda x: x.update_priorities([1, 2], [1.0]), "one error for each"),
        (lambda x: x.update_priorities([10], [1.0]), "of this buffer"),
        (lambda x: x.add(1, 0, 0, False, False, 2), "1 envs, and takes those of 5"),
        (lambda x: x.add(*[[0] * 5] * 5, [0.5] * 5), "next_observations holds 0.5"),
        (lambda x: x.sample(4, beta=2), "beta"),
        (lambda x: gr.ReplayBuffer(spaces.Text(3), x.action_space, 9), "only arrays"),
        (lambda x: gr.ReplayBuffer(x.action_space, x.action_space, 9).sample(1), "is empty"),
    ],
)
def test_bad_input_changes_nothing(call, message):
    buffer = numbers(10, alpha=1)
    with pytest.raises(ValueError, match=message):
        call(buffer)
    assert_same(buffer.sample(50), numbers(10, alpha=1).sample(50))
