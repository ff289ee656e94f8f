"""Statistics, and normalizing by them."""

import numpy as np
import pytest
from gymnasium import spaces

import gym_recorders as gr
from gym_recorders.reader import statistics
from tests.comparing import assert_same
from tests.counters import SAME_STEP, record_counters


def assert_equals_numpy(got, values):
    values = values.astype(np.float64)
    low, high = np.quantile(values, [0.01, 0.99], axis=0)
    expected = {
        "mean": values.mean(0),
        "std": values.std(0),
        "min": values.min(0),
        "max": values.max(0),
    }
    assert got["count"] == len(values)
    for name, value in (expected | {"q01": low, "q99": high}).items():
        assert (got[name].shape, got[name].dtype) == (value.shape, value.dtype), name
        np.testing.assert_allclose(got[name], value, rtol=1e-9, atol=1e-12, err_msg=name)


def write(path, actions):
    space = spaces.Box(0, 1, actions.shape[1:], actions.dtype)
    with gr.DatasetWriter(path, None, space) as writer:
        for piece in filter(len, np.array_split(actions, 7)):
            writer.add_episode(None, piece, np.zeros(len(piece)), terminated=True, truncated=False)
    return gr.open_dataset(path)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.uint8, np.int64, bool])
@pytest.mark.parametrize("count", [1, 2, 101, 3000])
def test_equals_numpy_in_pieces(path, monkeypatch, dtype, count):
    monkeypatch.setattr(statistics, "_READ_ENTRIES", 37)
    monkeypatch.setattr(statistics, "_TAIL_BYTES", 300)
    values = (
        np.random.default_rng(0)
        .exponential(20, (count, 2, 3))
        .astype(np.int16 if dtype is bool else float)
        .astype(dtype)
    )
    dataset = write(path, values + 1e6 if dtype is np.float64 else values)
    assert_equals_numpy(dataset.statistics("actions"), np.concatenate([e.actions for e in dataset]))
    assert_same(dataset.statistics("actions"), gr.open_dataset(path).statistics("actions"))


def test_nan_shows(path):
    values = np.random.default_rng(0).random((500, 2))
    values[77, 0] = np.nan
    dataset = write(path, values)
    assert_equals_numpy(dataset.statistics("actions"), values)
    with pytest.raises(ValueError, match="not finite"):
        dataset.windows({"actions": 0}, normalize={"actions": "mean_std"})


def test_finals_count_but_missing_and_masked_entries_do_not(path):
    view = record_counters(path, mode=SAME_STEP)[2:]
    states = np.concatenate([episode.observations["state"] for episode in view])
    assert_equals_numpy(view.statistics("observations")["state"], states)
    assert_equals_numpy(
        view.statistics("images/render"), np.concatenate([e.images["render"][:-1] for e in view])
    )
    with gr.DatasetWriter(path.parent / "masked", None, None) as writer:
        extras = {"x": [5, 9, 7], "_x": [True, False, True]}
        writer.add_episode(None, None, [0, 0, 0], extras=extras, terminated=True, truncated=False)
    assert_equals_numpy(
        gr.open_dataset(path.parent / "masked").statistics("extras/x"), np.array([5, 7])
    )
    for dataset, column, cause in [
        (view, "extras/note", "no real numbers"),
        (view[:0], "actions", "no values"),
    ]:
        with pytest.raises(ValueError, match=cause):
            dataset.statistics(column)


@pytest.fixture
def robot(path):
    """Two joints, one that never moves, and a gripper."""
    rng = np.random.default_rng(0)
    actions = np.column_stack(
        [rng.normal(3, 5, (700, 2)), np.full(700, 0.1), rng.integers(2, size=700)]
    )
    return write(path, actions.astype(np.float32))


@pytest.mark.parametrize(
    ("method", "measure", "expected"),
    [
        ("mean_std", lambda x: [x.mean(0), x.std(0)], [0, 1]),
        ("bounds", lambda x: [x.min(0), x.max(0)], [-1, 1]),
        ("quantiles", lambda x: np.quantile(x, [0.01, 0.99], axis=0), [-1, 1]),
    ],
)
def test_normalizing_with_a_mask_and_inverting(robot, method, measure, expected):
    how = gr.Normalization(method, mask=[True, True, True, False])
    windows = robot.windows(
        {"actions": 0, "chunk": ("actions", [0, 1])}, normalize={"actions": how}
    )
    raw, batch = robot.windows({"actions": 0})[:]["actions"], windows[:]
    scaled = batch["actions"]
    assert scaled.dtype == np.float32
    np.testing.assert_allclose(np.transpose(measure(scaled[:, :2])), [expected] * 2, atol=1e-5)
    np.testing.assert_allclose(scaled[:, 2], 0, atol=1e-12)
    assert_same(scaled[:, 3], raw[:, 3])
    assert_same(batch["chunk"][:, 0], scaled)
    np.testing.assert_allclose(windows.normalization["actions"].invert(scaled), raw, atol=1e-5)


def test_validation_takes_the_training_statistics(robot):
    train, validation = robot[:5], robot[5:]
    known, raw = train.statistics("actions"), validation.windows({"actions": 0})[:]["actions"]
    expected = ((raw - known["mean"])[:, :2] / known["std"][:2]).astype(np.float32)
    trained = train.windows({"actions": 0}, normalize={"actions": "mean_std"})
    for normalize in (trained.normalization, {"actions": known}):
        batch = validation.windows({"actions": 0}, normalize=normalize, flatten=True)[:]
        np.testing.assert_allclose(batch["actions"][:, :2], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("zscore", "method must be one of"),
        (gr.Normalization(mask=[True, False]), r"Cannot normalize actions of shape \(4,\)"),
        ({"mean": 0}, "needs statistics that have"),
    ],
)
def test_bad_normalizations(robot, how, cause):
    with pytest.raises(ValueError, match=cause):
        robot.windows({"actions": 0}, normalize={"actions": how})


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize(
    ("shape", "axes", "result"),
    [
        ((20, 30, 3), (0, 1, 2), (3,)),
        ((4, 20, 30), (0, 2, 3), (4, 1, 1)),
        ((20, 30), (0, 1, 2), ()),
    ],
)
def test_per_channel(path, dtype, shape, axes, result):
    frames = np.random.default_rng(0).gamma(2, 15, (9, *shape)).astype(dtype)
    with gr.DatasetWriter(path, None, None) as writer:
        ending = {"terminated": True, "truncated": False}
        writer.add_episode(None, None, np.zeros(4), images={"x": frames[:5]}, **ending)
        images = {"x": frames[5:]}
        writer.add_episode(
            None, None, np.zeros(4), images=images, missing_finals=["images"], **ending
        )
    found, values = (
        gr.open_dataset(path).statistics("images/x", per_channel=True),
        np.float64(frames),
    )
    expected = {name: getattr(values, name)(axes) for name in ("mean", "std", "min", "max")}
    expected |= {"q01": np.quantile(values, 0.01, axes), "q99": np.quantile(values, 0.99, axes)}
    assert found.pop("count") == 9 * 20 * 30
    for name, value in found.items():
        assert value.shape == result
        np.testing.assert_allclose(value.ravel(), expected[name].ravel(), rtol=1e-9)
