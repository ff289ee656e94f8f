"""A lost part, and a lost or swapped edit, are noticed."""

import shutil

import pytest

import gym_recorders as gr
from tests.counters import record_counters


@pytest.fixture(params=["recorded", "copied"])
def dataset(path, request):
    source = path.with_name("source") if request.param == "copied" else path
    dataset = record_counters(source, part="first")
    dataset = dataset if source == path else gr.save_dataset(dataset, path, part="first")
    record_counters(path, part="second")
    gr.delete_episodes(dataset[0])
    gr.label_episodes(dataset[1], good=True)
    return gr.open_dataset(path)


@pytest.mark.parametrize("is_emptied", [False, True])
def test_a_lost_part(path, dataset, is_emptied):
    shutil.rmtree(path / "parts/first")
    if is_emptied:
        (path / "parts/first").mkdir()
    with pytest.raises(gr.DamagedDataError, match=r"first is damaged.*delete.*parts\.first"):
        gr.open_dataset(path)
    assert gr.verify_dataset(path).lost_parts == ["first"]
    with pytest.warns(gr.RecordingWarning, match="first"):
        assert set(gr.open_dataset(path, skip_damaged=True).episodes["part"]) == {"second"}
    with pytest.warns(gr.RecordingWarning, match="first"):
        assert len(gr.save_dataset(path, path.with_name("saved"), skip_damaged=True))
    (path / "roster/parts.first").unlink()
    assert gr.verify_dataset(path).ok


@pytest.mark.parametrize("which", [0, 1])
@pytest.mark.parametrize("is_swapped", [False, True])
def test_a_lost_or_swapped_edit(path, dataset, which, is_swapped):
    files = sorted(path.glob("edits/0*"))
    shutil.copy(files[1 - which], files[which]) if is_swapped else files[which].unlink()
    with pytest.raises(gr.DamagedDataError, match=f"{files[which].name} is damaged.*To go on"):
        gr.open_dataset(path)
    assert not gr.verify_dataset(path).ok
    files[which].unlink(missing_ok=True)
    (path / f"roster/edits.{files[which].name}").unlink()
    assert len(gr.open_dataset(path)) == len(dataset) + 1 - which


def test_a_part_that_is_moved_in_needs_no_entry(path, dataset):
    added = record_counters(path.with_name("other"), part="third")
    shutil.move(path.with_name("other") / "parts/third", path / "parts")
    assert len(gr.open_dataset(path)) == len(dataset) + len(added)
