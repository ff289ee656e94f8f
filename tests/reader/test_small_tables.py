"""A small part opens from its record alone, which has a copy of its table."""

import base64
import shutil

import numpy as np
import pytest
import zarr

import gym_recorders as gr
from tests.comparing import assert_same
from tests.counters import record_counters
from tests.forging import forge_record, read_record


@pytest.fixture
def dataset(path):
    return record_counters(path, part="p")


def test_it_equals_the_arrays_and_needs_none_of_them(dataset, path):
    record = read_record(path)
    forge_record(path, record | {"table": None})
    assert_same(gr.open_dataset(path).episodes, dataset.episodes)
    forge_record(path, record)
    shutil.rmtree(path / "parts/p/episodes")
    assert_same(gr.open_dataset(path).episodes, dataset.episodes)
    assert not gr.verify_dataset(path).ok


def test_verify_finds_arrays_that_differ_from_it(dataset, path):
    zarr.open_array(path / "parts/p/episodes/return")[1] = 99
    assert "differs from the record's" in str(gr.verify_dataset(path).problems)


@pytest.mark.parametrize(
    "change",
    [lambda x: x[:-1], lambda x: x + b"0", lambda x: np.full(len(x), 99, np.uint8).tobytes()],
)
def test_its_claims_are_checked(dataset, path, change):
    record = read_record(path)
    table = base64.b64encode(change(base64.b64decode(record["table"]))).decode()
    forge_record(path, record | {"table": table})
    with pytest.raises(gr.DamagedDataError):
        gr.open_dataset(path)
