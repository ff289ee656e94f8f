import itertools
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gym_recorders as gr
from gym_recorders.hashing import key_of, permute
from gym_recorders.training.batches import Epochs
from tests.comparing import assert_same


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    """Each step's reward is its number."""
    path = tmp_path_factory.mktemp("batches")
    with gr.DatasetWriter(path, None, None) as writer:
        for rewards in np.split(np.arange(23), [1, 9, 10]):
            writer.add_episode(None, None, rewards, terminated=True, truncated=False)
    return gr.open_dataset(path).windows({"rewards": 0})


def numbers(batches):
    return [batch["rewards"].astype(int).tolist() for batch in batches]


def jitter(batch, rng):
    return batch | {"noise": rng.random(len(batch["step"]))}


def test_the_order_is_pinned(windows):
    assert numbers(windows.batches(8, seed=1)) == [
        [1, 5, 12, 6, 16, 20, 8, 22],
        [7, 2, 9, 14, 17, 0, 4, 10],
        [19, 11, 13, 21, 18, 15, 3],
    ]
    assert Epochs(10**12, 4, True, 0, 2, False, 0, 1).picks(3 * 10**11).numbers.tolist() == [
        328578503377,
        138956450397,
        819348397774,
        871591784883,
    ]
    assert windows.batches(8, seed=1, transform=jitter)[2]["noise"][0] == 0.884084567106749


def test_same_for_any_workers_and_every_resume_position(windows):
    options = {"seed": 3, "epochs": 3, "transform": jitter}
    expected = list(windows.batches(5, workers=0, **options))
    assert len({batch["noise"][0] for batch in expected}) == len(expected) == 15
    for workers in (None, 1, 4):
        batches = windows.batches(5, workers=workers, **options)
        for start in range(16):
            assert_same(list(batches[start:]), expected[start:])
        assert_same([batches[-1], batches[4:][::2][1]], [expected[-1], expected[6]])


def test_same_in_another_process(windows):
    batches = windows.batches(5, seed=3, epochs=2, transform=jitter)[3:]
    program = (
        "import pickle, sys; pickle.dump(list(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)"
    )
    data = pickle.dumps(batches)
    assert len(data) < 2000
    result = subprocess.run(
        [sys.executable, "-c", program], input=data, capture_output=True, check=True
    )
    assert_same(pickle.loads(result.stdout), list(batches))


def test_epochs_and_seeds_have_orders_of_their_own(windows):
    orders = [
        order for seed in range(3) for order in numbers(windows.batches(23, seed=seed, epochs=3))
    ]
    assert len(set(map(tuple, orders))) == 9
    assert numbers(windows.batches(23, shuffle=False, epochs=2)) == [list(range(23))] * 2


@given(
    st.integers(5, 60) | st.sampled_from([4097, 20_001]),
    st.integers(2, 9),
    st.integers(1, 5),
    st.booleans(),
    st.booleans(),
)
@settings(max_examples=150)
def test_an_epoch_visits_each_step_once(items, size, ranks, shuffle, drop_last):
    size *= 1 if items < 100 else 111
    schedules = [
        Epochs(items, size, shuffle, 0, 2, drop_last, rank, ranks) for rank in range(ranks)
    ]
    (count,) = {schedule.per_epoch for schedule in schedules}
    batches = [
        schedule.picks(count + index).numbers for schedule in schedules for index in range(count)
    ]
    seen = sorted(itertools.chain.from_iterable(batches))
    assert all(len(batch) == size if drop_last else 0 < len(batch) <= size for batch in batches)
    if drop_last:
        assert len(set(seen)) == len(seen) == items - items % (size * ranks)
    else:
        assert seen == list(range(items))


def assert_uniform(counts):
    """A chi-squared test, at four standard deviations on either side."""
    freedom = counts.size - 1
    statistic = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
    assert abs(statistic - freedom) < 4 * (2 * freedom) ** 0.5


def test_every_order_of_a_few_is_as_likely():
    orders = [permute(np.arange(4), 4, key_of(seed)) for seed in range(4800)]
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 24
    assert_uniform(counts)


@pytest.mark.parametrize("size", [4097, 10**6 + 3])
def test_positions_and_pairs_are_uniform_in_a_large_shuffle(size):
    positions = np.array([0, 1, 65, 1001, size - 1])
    drawn = np.array([permute(positions, size, key_of(seed)) for seed in range(1500)])
    for other in drawn.T[1:]:
        assert_uniform(np.bincount(drawn[:, 0] * 8 // size * 8 + other * 8 // size, minlength=64))
        assert_uniform(np.bincount(drawn[:, 0] % 8 * 8 + other % 8, minlength=64))
    order = permute(np.arange(size), size, key_of(0))
    assert abs(np.corrcoef(order[:-1], order[1:])[0, 1]) < 4 / size**0.5
    assert abs(np.corrcoef(order, np.arange(size))[0, 1]) < 4 / size**0.5


def test_ranks_get_generators_of_their_own(windows):
    ranks = [windows.batches(4, transform=jitter, rank=rank, world_size=2) for rank in range(2)]
    assert ranks[0][0]["noise"][0] != ranks[1][0]["noise"][0]


def test_an_error_reaches_the_caller_and_no_thread_stays(windows):
    def fail(batch, rng):
        return 1 // (int(batch["rewards"][0]) - 6)

    before, seen = set(threading.enumerate()), []
    with pytest.raises(ZeroDivisionError):
        seen.extend(windows.batches(2, shuffle=False, transform=fail, workers=3))
    assert len(seen) == 3
    assert set(threading.enumerate()) <= before
    for _ in windows.batches(2, epochs=1000, workers=3):
        assert set(threading.enumerate()) - before
        break
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"batch_size": 0}, "batch_size must be"),
        ({"seed": -1}, "seed must be"),
        ({"epochs": 1.5}, "epochs must be"),
        ({"workers": -1}, "workers must be"),
        ({"rank": 2, "world_size": 2}, "rank must be below"),
        ({"world_size": 24}, "cannot give 24 ranks"),
        ({"world_size": 2, "batch_size": 1}, "drop_last=True"),
    ],
)
def test_bad_arguments(windows, options, cause):
    with pytest.raises(ValueError, match=cause):
        windows.batches(**{"batch_size": 4} | options)


def test_index_out_of_range(windows):
    with pytest.raises(IndexError, match="6 is out of range for 6 batches"):
        windows.batches(4)[6]
