"""Each way of sampling against a plain loop over episodes."""

import collections
import json
import pickle

import gymnasium as gym
import numpy as np
import pytest

import gym_recorders as gr
from tests.comparing import assert_same

LENGTHS = [1, 2, 5, 9, 30, 4, 12]


def write_walks(path, lengths=LENGTHS, scale=1.0):
    """Episodes terminate, are truncated, or lack their final observation, in turn."""
    rng = np.random.default_rng(0)
    spaces = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64), gym.spaces.Discrete(5, start=1)
    with gr.DatasetWriter(path, *spaces) as writer:
        for index, length in enumerate(lengths):
            lacks_final = index % 3 == 2
            writer.add_episode(
                scale * rng.normal(size=(length + (not lacks_final), 2)),
                rng.integers(1, 6, length),
                rng.normal(size=length),
                terminated=index % 3 == 0,
                truncated=index % 3 != 0,
                missing_finals=["observations"] * lacks_final,
                extras={"note": [f"n{step}" for step in range(length)]},
            )
    return gr.open_dataset(path)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_walks(tmp_path_factory.mktemp("walks"))


def steps_of(dataset):
    return [(episode, step) for episode in dataset for step in range(len(episode))]


def usable(episode):
    return len(episode) - bool(episode.missing_finals)


def joined(batches):
    batches = list(batches)
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


@pytest.mark.parametrize("n", [1, 3, 5, 10**9])
@pytest.mark.parametrize("gamma", [0.0, 0.9, 1.0])
def test_n_step(dataset, n, gamma):
    windows = dataset.transitions(n_step=n, gamma=gamma)
    steps = [(episode, step) for episode, step in steps_of(dataset) if step < usable(episode)]
    for item, (episode, step) in zip(windows, steps, strict=True):
        end = min(step + n, usable(episode))
        total = sum(gamma**k * reward for k, reward in enumerate(episode.rewards[step:end]))
        terminated = episode.terminations[end - 1]
        assert item["rewards"] == pytest.approx(total, abs=1e-12)
        assert item["discounts"] == (0 if terminated else gamma ** (end - step))
        assert (item["terminations"], item["truncations"]) == (
            terminated,
            end == usable(episode) and not terminated,
        )
        assert_same(item["next_observations"], episode.observations[end])
        assert not item["next_observations_is_pad"]


def test_plain_transitions_have_no_discounts(dataset):
    assert dataset.transitions(n_step=1)[0].keys() - dataset.transitions()[0].keys() == {
        "discounts"
    }


def test_the_last_entry_as_a_goal(dataset):
    windows = dataset.windows({"goal": ("observations", "last"), "actions": "last"})
    for item, (episode, step) in zip(windows, steps_of(dataset), strict=True):
        assert_same(item["goal"], episode.observations[-1])
        assert item["actions"] == episode.actions[-1]
        assert item["actions_offset"] == len(episode) - 1 - step
        assert item["goal_offset"] == len(episode) - step - bool(episode.missing_finals)
        assert not item["goal_is_pad"]


@pytest.mark.parametrize("discount", [None, 0.7])
def test_future_goals(dataset, discount):
    future = gr.Future(discount)
    spec = {name: ("observations", future) for name in ("goal", "same")}
    windows = dataset.windows(spec | {"other": ("observations", gr.Future(discount))})
    found = joined(windows.batches(63, epochs=2000, seed=1))
    assert_same(found["goal_offset"], found["same_offset"])
    assert (found["goal_offset"] != found["other_offset"]).mean() > 0.4
    for episode, step in steps_of(dataset):
        own = (found["episode_id"] == episode.id) & (found["step"] == step)
        offsets = found["goal_offset"][own]
        assert_same(found["goal"][own], episode.observations[step + offsets])
        later = len(episode) - step - bool(episode.missing_finals)
        assert (found["goal_is_pad"][own] == (later == 0)).all()
        odds = (discount or 1.0) ** np.arange(max(later, 1))
        shares = np.bincount(offsets - 1, minlength=len(odds)) / len(offsets)
        np.testing.assert_allclose(shares, odds / odds.sum(), atol=0.045)


def test_a_goal_does_not_depend_on_the_batch_size_or_the_rank(dataset):
    windows = dataset.windows({"observations": gr.Future()})

    def goals(*batches):
        found = joined(batch for of_rank in batches for batch in of_rank)
        return sorted(
            zip(*(found[k] for k in ("episode_id", "step", "observations_offset")), strict=True)
        )

    ranks = [windows.batches(4, rank=rank, world_size=2) for rank in range(2)]
    assert goals(*ranks) == goals(windows.batches(63)) != goals(windows.batches(63, seed=1))


@pytest.mark.parametrize("flatten", [False, True])
def test_zeros_as_padding(dataset, flatten):
    spec = {"observations": [-2, 0, 1], "actions": range(3), "extras/note": [-1, 0]}
    options = {"flatten": flatten, "normalize": {"observations": "bounds"}}
    edge, zeros = (dataset.windows(spec, padding=x, **options)[:] for x in ("edge", "zeros"))
    for name in ("observations", "actions"):
        is_pad = edge[f"{name}_is_pad"]
        assert_same(zeros[f"{name}_is_pad"], is_pad)
        assert_same(zeros[name][~is_pad], edge[name][~is_pad])
        assert edge[name][is_pad].any()
        assert not zeros[name][is_pad].any()
    assert (zeros["extras/note"][0], zeros["_extras/note"][0].tolist()) == (
        ["", "n0"],
        [False, True],
    )


@pytest.mark.parametrize(
    "spec",
    [
        {"observations": [-1, 0], "actions": range(4)},
        {"observations": 1},
        {"actions": [2, 3]},
        {"observations": -3},
        {"observations": "last"},
        {"actions": gr.Future()},
        {"observations": gr.Future()},
    ],
)
def test_skipping_leaves_exactly_the_windows_without_padding(dataset, spec):
    everything, skipping = dataset.windows(spec)[:], dataset.windows(spec, padding="skip")[:]
    pads = [everything[f"{name}_is_pad"].reshape(sum(LENGTHS), -1).any(axis=1) for name in spec]
    whole = ~np.any(pads, axis=0)
    is_random = any(isinstance(offsets, gr.Future) for offsets in spec.values())
    for name in everything:
        if not is_random or name in ("episode_id", "step") or name.endswith("is_pad"):
            assert_same(skipping[name], everything[name][whole])


def test_dtype_casts_the_floats_alone(dataset):
    wide, narrow = (dataset.transitions(n_step=2, dtype=x)[:] for x in (None, np.float32))
    cast = {k: x.astype(np.float32) if x.dtype.kind == "f" else x for k, x in wide.items()}
    assert_same(narrow, cast)
    assert narrow["discounts"].dtype == narrow["rewards"].dtype == np.float32


@pytest.mark.parametrize("padding", ["edge", "skip"])
def test_weights(dataset, padding):
    view, weights = dataset[::-1], np.array([1, 0, 0.5, 3, 1, 2, 9])
    windows = view.windows({"actions": [-1, 0]}, padding=padding)
    found = joined(windows.batches(500, weights=weights, num_batches=200))
    counts = collections.Counter(zip(found["episode_id"], found["step"], strict=True))
    odds = {(item["episode_id"], item["step"]): weights[6 - item["episode_id"]] for item in windows}
    assert counts.keys() == {item for item, weight in odds.items() if weight}
    for item, count in counts.items():
        assert count / 100_000 == pytest.approx(odds[item] / sum(odds.values()), rel=0.15)


def test_mix(dataset, tmp_path):
    other = write_walks(tmp_path, [7, 8], scale=100)
    sources = [x.transitions(normalize={"observations": "mean_std"}) for x in (dataset, other)]
    found = joined(gr.mix(sources, weights=[7, 3]).batches(100, num_batches=200))
    assert found["source"].mean() == pytest.approx(0.3, abs=0.01)
    for index, (source, episodes) in enumerate(zip(sources, (dataset, other), strict=True)):
        starts = [0, *map(usable, episodes)]
        own = found["source"] == index
        numbers = np.cumsum(starts)[found["episode_id"][own]] + found["step"][own]
        assert set(numbers) == set(range(len(source)))
        assert_same({k: x[own] for k, x in found.items() if k != "source"}, source[numbers])


def every_kind_of_batches(dataset, **options):
    computed = dataset.with_columns({"extras/rtg": lambda episode: episode.rewards.cumsum()})
    spec = {"extras": [0, 1], "goal": ("observations", gr.Future(0.5))}
    goals = computed.windows(spec, padding="zeros", dtype=np.float32, normalize={"goal": "bounds"})
    return [
        goals.batches(4, epochs=3, **options),
        dataset.transitions(n_step=3).batches(4, weights=range(7), epochs=3, **options),
        gr.mix([goals, computed[2:].windows(spec)]).batches(4, num_batches=40, **options),
    ]


def test_a_batch_depends_on_its_index_alone(dataset):
    for batches, threaded in zip(
        *(every_kind_of_batches(dataset, workers=n) for n in (0, 3)), strict=True
    ):
        expected = [batches[index] for index in range(len(batches))]
        assert_same(list(batches), expected)
        assert_same(list(threaded[7:]), expected[7:])
        assert_same(list(pickle.loads(pickle.dumps(batches))), expected)


def test_ranks_draw_apart(dataset):
    windows = dataset.transitions()
    first, second = (
        joined(windows.batches(50, num_batches=4, rank=r, world_size=2)) for r in (0, 1)
    )
    assert (first["rewards"] == second["rewards"]).mean() < 0.1


def test_normalize_takes_the_names_of_the_spec(dataset):
    spec = {"state": ("observations", [0, 1])}
    by_alias, by_column = (
        dataset.windows(spec, normalize={x: "bounds"}) for x in ("state", "observations")
    )
    assert_same(by_alias[:], by_column[:])
    assert by_alias.normalization["state"] is by_alias.normalization["observations"]
    assert type(pickle.loads(pickle.dumps(by_alias.normalization))) is dict
    with pytest.raises(ValueError, match="two scalings"):
        dataset.windows(spec, normalize={"state": "bounds", "observations": "mean_std"})


def test_a_normalization_as_json(dataset):
    statistics = dataset.statistics("observations")
    statistics["max"][1] = np.inf
    scale = gr.Normalization("bounds", statistics, mask=np.array([True, False]))
    saved = json.loads(json.dumps(scale.to_dict(), allow_nan=False))
    restored = gr.Normalization.from_dict(saved)
    assert_same(restored.statistics, statistics)
    assert_same(restored.apply(dataset[3].observations), scale.apply(dataset[3].observations))
    assert_same(*(dataset.transitions(normalize={"observations": x})[:] for x in (saved, scale)))


def test_a_split_that_leaves_a_side_empty_warns(dataset):
    with pytest.warns(gr.RecordingWarning, match=r"sizes are \[7, 0\]"):
        dataset.split([0.9999, 0.0001])
    assert len(dataset.split([1, 0])[0]) == 7


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: d.transitions(n_step=0), "n_step must be"),
        (lambda d: d.transitions(gamma=1.5), "gamma must be"),
        (lambda d: d.transitions(dtype=int), "dtype must be a float"),
        (lambda d: d.windows({"actions": "first"}), '"last" or a Future'),
        (lambda d: d.windows({"actions": 0}, padding="wrap"), "padding must be"),
        (lambda d: d.windows({"actions": range(31)}, padding="skip"), "No episode is long enough"),
        (lambda d: gr.Future(0), "discount must be"),
        (lambda d: d.transitions().batches(4, weights=[1, 2]), "each of the 7 episodes"),
        (lambda d: d.transitions().batches(4, weights=[-1, *[1] * 6]), "0 or more"),
        (lambda d: d.transitions().batches(4, num_batches=2, epochs=2), "not both"),
        (lambda d: gr.mix([d.transitions(), d.transitions(n_step=2)]), "differ in discounts"),
        (lambda d: gr.Normalization.from_dict({"mean": 0}), "what Normalization.to_dict gave"),
    ],
)
def test_bad_arguments(dataset, call, message):
    with pytest.raises(ValueError, match=message):
        call(dataset)
