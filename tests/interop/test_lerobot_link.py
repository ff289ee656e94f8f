"""A link against the full export. `.ci/peers` compares them through LeRobot itself."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import gym_recorders as gr
from gym_recorders.interop import export_dataset
from gym_recorders.interop.lerobot.link import LinkedRows
from tests.comparing import assert_same
from tests.interop.recordings import write_edited


def test_rows_and_metadata_are_those_of_the_full_export(path, tmp_path):
    view = write_edited(path)[::-1]
    for name in ("full", "link"):
        export_dataset(view, tmp_path / name, "lerobot", link=name == "link")
    frames = np.concatenate([episode.images["wrist"][:-1] for episode in view])
    gr.delete_episodes(view[0])
    shutil.copytree(tmp_path, moved := tmp_path.with_name(f"{tmp_path.name}-moved"))
    shutil.rmtree(path)
    assert [x.name for x in (moved / "link").iterdir()] == ["meta"]
    full, linked = pd.read_parquet(moved / "full/data"), LinkedRows(moved / "link")
    rows = np.arange(len(full))
    for name in full.columns.drop(full.filter(like="images").columns):
        got = linked.read(name, rows)
        expected = [np.hstack(np.atleast_1d(value).tolist()).tolist() for value in full[name]]
        assert got.reshape(len(rows), -1).tolist() == expected, name
    assert_same(linked.read("observation.images.wrist", rows), frames)
    info, stats = (
        [json.loads((moved / name / "meta" / file).read_text()) for name in ("full", "link")]
        for file in ("info.json", "stats.json")
    )
    assert info[0] | {"storage_format": "gym_recorders"} == info[1]
    assert stats[0] == stats[1]  # so few frames are all sampled
    with pytest.raises(FileNotFoundError, match="only links to a dataset"):
        LinkedRows(tmp_path / "link")


def test_only_what_is_stored_can_be_linked(path, tmp_path):
    dataset = write_edited(path)
    export_dataset(
        gr.open_dataset([dataset[2:], dataset[:1]]), tmp_path / "a", "lerobot", link=True
    )
    assert LinkedRows(tmp_path / "a").lengths.tolist() == [
        len(x) for x in [*dataset[2:], dataset[0]]
    ]
    doubled = dataset.with_columns({"rewards": lambda episode: 2 * episode.rewards})
    with pytest.raises(ValueError, match="Copy it first"):
        export_dataset(doubled, tmp_path / "b", "lerobot", link=True)
