import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from gym_recorders.writer import episode_table, row_buffer

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")
# Before Python 3.11.12, Dask's profiler can deadlock a worker that starts a thread.
os.environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"
# A forked child would crash when it frees what earlier tests left of other libraries' threads.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=gc.freeze)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, as many tests wait for a disk, a server or a timer."""
    return os.cpu_count() + 1


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.zarr"


def shrink_files(monkeypatch, shard_bytes=2**14, chunk_bytes=64):
    """Makes chunks and shards so small that a short run has many of both."""
    monkeypatch.setattr(row_buffer, "CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(row_buffer, "FRAME_SHARD_BYTES", (shard_bytes, shard_bytes))
    monkeypatch.setattr(row_buffer, "SMALL_SHARD_BYTES", (4 * chunk_bytes, 4 * chunk_bytes))


@pytest.fixture
def small_files(monkeypatch):
    shrink_files(monkeypatch)


@pytest.fixture
def tables_in_arrays(monkeypatch):
    """Makes small parts like large ones, whose record has no copy of the table."""
    monkeypatch.setattr(episode_table, "FEW_EPISODES", 0)
