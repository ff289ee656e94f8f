import errno
import multiprocessing
import os

import numpy as np
import pytest
from gymnasium import spaces

import gym_recorders as gr
from gym_recorders.format import root
from gym_recorders.reader import steps as pieces
from gym_recorders.writer.guard import GuardedWriter
from tests.comparing import assert_same, assert_same_episodes, fingerprint
from tests.counters import SAME_STEP, record_counters
from tests.platforms import needs_posix


@pytest.fixture
def dataset(path, small_files):
    record_counters(path, 8, part="a", metadata={"policy": 1})
    return record_counters(path, 7, mode=SAME_STEP, part="b", metadata={"policy": 2})


@pytest.mark.parametrize("stretch_bytes", [1, 2**25])
def test_copy_equals_the_view(dataset, path, tmp_path, monkeypatch, stretch_bytes):
    monkeypatch.setattr(pieces, "PIECE_BYTES", stretch_bytes)
    before, view = fingerprint(path), dataset[::-1]
    copy = gr.save_dataset(view, tmp_path / "copy", compression="gzip", part="all")
    assert_same_episodes(copy, view)
    assert_same(copy.episodes["return"], view.episodes["return"])
    assert copy.metadata == {"all": {"parts": {"a": {"policy": 1}, "b": {"policy": 2}}}}
    assert (copy.observation_space, copy.render_fps) == (dataset.observation_space, 10)
    assert sorted(entry.name for entry in (tmp_path / "copy").iterdir()) == [
        "parts",
        "roster",
        "zarr.json",
    ]
    assert fingerprint(path) == before


def test_some_columns(dataset, tmp_path):
    copy = gr.save_dataset(dataset[:2], tmp_path / "copy", columns=["observations/state", "infos"])
    assert list(copy.columns) == [
        "observations/state",
        "rewards",
        "terminations",
        "truncations",
        "infos/step",
    ]
    assert_same(copy[1].observations, {"state": dataset[1].observations["state"]})
    assert list(copy.metadata.values()) == [{"policy": 1}]


def test_some_entries_of_a_tuple(path, tmp_path):
    with gr.DatasetWriter(
        path, spaces.Tuple([spaces.Discrete(5), spaces.Discrete(9)]), None
    ) as writer:
        writer.add_episode(
            ([1, 2], [7]),
            None,
            [0],
            terminated=True,
            truncated=False,
            missing_finals=["observations/1"],
        )
    (episode,) = gr.save_dataset(gr.open_dataset(path), tmp_path / "copy", columns="observations/1")
    assert_same(episode.observations, (np.array([7, 7]),))
    assert episode.missing_finals == ("observations/0",)


def test_empty_view_keeps_its_spaces(dataset, tmp_path):
    copy = gr.save_dataset(dataset[:0], tmp_path / "copy")
    assert (len(copy), copy.action_space) == (0, dataset.action_space)


def test_target_that_exists_or_lies_in_the_source(dataset, path):
    before = fingerprint(path)
    with pytest.raises(FileExistsError, match="exists already"):
        gr.save_dataset(dataset, path)
    with pytest.raises(ValueError, match="inside the dataset"):
        gr.save_dataset(dataset, path / "parts/copy")
    assert fingerprint(path) == before


@pytest.mark.parametrize("stretch_bytes", [1, 2**25])
def test_damage_fails_the_copy_or_is_skipped(dataset, path, tmp_path, monkeypatch, stretch_bytes):
    monkeypatch.setattr(pieces, "PIECE_BYTES", stretch_bytes)
    (path / "parts/a/steps/images/render/c.1.1.0.0.0").unlink()  # the second step of env 2
    with pytest.raises(gr.DamagedDataError):
        gr.save_dataset(dataset, tmp_path / "copy")
    assert not (tmp_path / "copy").exists()
    with pytest.warns(gr.RecordingWarning, match="Skipped 1 damaged episodes:\nepisode 2"):
        copy = gr.save_dataset(dataset, tmp_path / "copy", skip_damaged=True)
    assert_same_episodes(copy, dataset[dataset.episodes["id"] != 2])


@needs_posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    "dies_in", [(GuardedWriter, "close"), (os, "rename"), (root, "mark_as_dataset")]
)
def test_killed_copy_does_not_pass_for_a_whole_one(dataset, tmp_path, dies_in):
    def copy():
        setattr(*dies_in, lambda *arguments: os._exit(9))
        gr.save_dataset(dataset[:2], tmp_path / "copy")

    child = multiprocessing.get_context("fork").Process(target=copy)
    child.start(), child.join()
    assert child.exitcode == 9
    with pytest.raises(gr.DatasetError, match="has not ended"):
        gr.open_dataset(tmp_path / "copy")


@needs_posix
@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks(path, tmp_path, monkeypatch, code):
    def flock(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", flock)
    dataset = record_counters(path)
    assert_same_episodes(gr.save_dataset(dataset, tmp_path / "copy"), dataset)
    assert gr.interop.export_dataset(dataset, tmp_path / "export", "rlds").episodes == len(dataset)
