"""Labelling, deleting and restoring in place."""

import json
import pickle
import shutil

import numpy as np
import pytest

import gym_recorders as gr
from gym_recorders.format import edits, lazy_rows
from tests.comparing import assert_same, assert_same_episodes, fingerprint
from tests.counters import assert_counts, counters, play, record_counters
from tests.format.test_fuzzing import mutated


@pytest.fixture
def dataset(path):
    record_counters(path, 30, part="b")
    return record_counters(path, 30, part="c")


def keys_of(dataset):
    return [episode.key for episode in dataset]


def test_later_labels_win_and_no_recorded_file_changes(path, dataset):
    before = fingerprint(path)
    gr.label_episodes(dataset, grade="unseen", number=dataset.episodes["id"])
    gr.label_episodes(dataset[[30, 2]], grade=["good", "bad"])
    gr.label_episodes(dataset[2], grade="fair", pose=[[1, 2]])
    assert before.items() < fingerprint(path).items()
    assert dataset.labels == {}
    now = gr.open_dataset(path)
    assert now.labels["grade"][[0, 2, 30]].tolist() == ["unseen", "fair", "good"]
    assert now.labels["number"].tolist() == list(range(len(dataset)))
    assert now[2].labels["pose"].tolist() == [[1, 2]]
    assert gr.verify_dataset(path, progress=False).ok


def test_deleting_and_restoring(path, dataset, tmp_path):
    sides = [keys_of(side) for side in dataset.split([0.5, 0.5])]
    keys = gr.delete_episodes(dataset[::3])
    now = gr.open_dataset(path)
    assert keys == keys_of(dataset[::3]) == now.deleted_keys
    assert keys_of(now) == [key for key in keys_of(dataset) if key not in keys]
    assert_same_episodes(now[:2], dataset[1:3])
    assert now.episodes["id"].tolist() == list(range(len(now)))
    assert [keys_of(s) for s in now.split([0.5, 0.5])] == [
        [k for k in s if k not in keys] for s in sides
    ]
    assert gr.verify_dataset(path, progress=False).episodes == len(now)
    assert not gr.save_dataset(now, tmp_path / "copy").deleted_keys
    gr.restore_episodes(path, [*keys[1:], now[0].key])
    assert keys_of(gr.open_dataset(path)) == keys_of(dataset)[1:]
    for state in (dataset, now):
        assert keys_of(gr.open_dataset(path, snapshot=json.dumps(state.snapshot))) == keys_of(state)
        assert keys_of(pickle.loads(pickle.dumps(state))) == keys_of(state)


def test_a_snapshot_has_the_labels_of_its_time(path):
    with gr.RecordDataset(counters(1), path) as envs:
        play(envs, 2)
        envs.label(x=1), envs.flush()
        snapshot = gr.open_dataset(path).snapshot
        envs.label(x=2), envs.discard()
    assert gr.open_dataset(path, snapshot=snapshot)[0].labels == {"x": 1}
    assert len(gr.open_dataset(path)) == 0


def test_keys_stay_while_a_writer_runs_and_ids_move(path, dataset):
    key = dataset[5].key
    with gr.RecordDataset(counters(), path, part="a") as envs, gr.RecordImages(envs, path) as envs:
        play(envs, 3)
        envs.flush()
        live = gr.open_dataset(path, unfinished=True)
        gr.label_episodes(live[live.episodes["unfinished"]], seen_open=True)
        gr.delete_episodes(live[0])
        play(envs, 1, reset=False)
    now = gr.open_dataset(path)
    assert now.episode(key).id > 5
    assert_same_episodes([now.episode(key)], [dataset[5]])
    assert now[now.labels["seen_open"]].episodes["length"].tolist() == [4]


def test_finding_an_episode_in_a_view(dataset):
    view = dataset[[9, 4]]
    batch = view.transitions()[[0]]
    assert view.episode(batch["episode_id"][0]).id == view.episode(dataset[9].key).id == 9
    for absent in (0, -1, 999, dataset[0].key):
        with pytest.raises(KeyError, match="has no episode"):
            view.episode(absent)
    with pytest.raises(ValueError, match="no episode's key"):
        view.episode("nine")


def test_an_unknown_episode_changes_nothing(path, dataset):
    keys = gr.delete_episodes(dataset[:2])
    before = fingerprint(path)
    with pytest.raises(KeyError, match="nothing was restored"):
        gr.restore_episodes(path, [keys[0], keys[1] + "99"])
    with pytest.raises(ValueError, match="it has 2 values"):
        gr.label_episodes(dataset, x=[1, 2])
    with pytest.raises(ValueError, match="must hold bools"):
        gr.delete_episodes(dataset[np.ones(len(dataset), int)])
    assert fingerprint(path) == before
    shutil.rmtree(path / "parts/c")
    record_counters(path, part="c")
    with pytest.raises(gr.DatasetError, match="removed or replaced"):
        gr.delete_episodes(dataset)
    assert gr.open_dataset(path).deleted_keys == keys


def test_a_union_is_edited_in_each_of_its_datasets(path, tmp_path):
    counts = [len(record_counters(where, 3)) for where in (path, tmp_path / "other")]
    gr.delete_episodes(gr.open_dataset([path, tmp_path / "other"])[[0, -1]])
    assert [len(gr.open_dataset(where)) + 1 for where in (path, tmp_path / "other")] == counts


def test_damage_beside_edits(path, dataset):
    gr.delete_episodes(dataset[:4])
    (path / "parts/c/steps/actions/c.0.0").unlink()
    now = gr.open_dataset(path)
    harmed = np.flatnonzero(now.episodes["part"] == "c").tolist()
    assert gr.verify_dataset(path, progress=False).damaged_episodes == harmed
    (file,) = path.glob("edits/0*")
    file.write_bytes(file.read_bytes().replace(b"[0,", b"[1,", 1))
    with pytest.raises(gr.DamagedDataError, match=file.name):
        gr.open_dataset(path)
    assert any(file.name in problem for problem in gr.verify_dataset(path, progress=False).problems)
    with pytest.warns(gr.RecordingWarning, match="what it deleted is back"):
        assert_counts(gr.open_dataset(path, skip_damaged=True)[0])
    file.unlink()
    (path / f"roster/edits.{file.name}").unlink()
    with pytest.raises(gr.DatasetError, match="snapshot has the edit"):
        gr.open_dataset(path, snapshot=now.snapshot)


@pytest.mark.parametrize("values", [np.array(["a", "b"], object), np.ones((2, 3), np.float16)])
def test_the_parser_of_edits(values):
    edit = edits.Edit(("labels", "x"), np.arange(2), np.arange(2), values, "0a")
    line, rng = json.loads(edits.to_lines([edit])), np.random.default_rng(0)
    assert edits.from_json(line).values.tolist() == values.tolist()
    for _ in range(300):
        try:
            parsed = edits.from_json(mutated(line, rng))
        except ValueError:
            continue
        assert len(parsed.envs) == len(parsed.starts) == len(parsed.values)


def test_large_labels_are_read_only_when_they_are_asked_for(path, monkeypatch):
    goals = np.random.default_rng(0).integers(0, 256, (400, 100, 100), np.uint8)
    with gr.DatasetWriter(path, None, None) as writer:
        for index, goal in enumerate(goals):
            labels = {"goal": goal, "index": index}
            writer.add_episode(None, None, [0], terminated=True, truncated=False, labels=labels)
    gr.label_episodes(gr.open_dataset(path)[1:], sketch={"front": ~goals[1:]})
    read, decode = [], lazy_rows._read_base64
    monkeypatch.setattr(lazy_rows, "_read_base64", lambda *x: (read.append(1), decode(*x))[1])
    dataset = gr.open_dataset(path)
    assert dataset.labels["index"].tolist() == list(range(400))
    assert gr.summarize_dataset(dataset)["labels"]["sketch/front"]["episodes"] == 399
    assert not read
    assert_same(
        dataset[-1].labels, {"goal": goals[-1], "index": 399, "sketch": {"front": ~goals[-1]}}
    )
    assert_same(dataset.windows({"labels/goal": 0})[[7, 200]]["labels/goal"], goals[[7, 200]])
    sketches = dataset[:3].labels["sketch"]["front"]
    assert_same(sketches[1:].data, ~goals[1:3])
    assert (sketches.mask[0].all(), len(read)) == (True, 6)
    (file,) = path.glob("edits/0*")
    file.write_bytes(file.read_bytes().swapcase())
    with pytest.raises(gr.DamagedDataError, match="has changed"):
        _ = dataset[5].labels
