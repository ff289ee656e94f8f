"""Small files that claim much, and conversions that were killed."""

import io
import json
import multiprocessing
import os
import shutil
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import numcodecs
import numpy as np
import psutil
import pytest

import gym_recorders as gr
from gym_recorders.interop import export_dataset, import_dataset, robomimic
from gym_recorders.writer.guard import GuardedWriter
from tests.comparing import assert_same
from tests.interop.recordings import imported
from tests.platforms import needs_posix


def refuses_quickly(source, folder, words):
    tracemalloc.start()
    try:
        with pytest.raises(gr.DatasetError, match=words):
            imported(source, folder)
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ((10**12, 2), "20,000 times its size"),
        ((10**12, 0), "times its size"),
        ((3, 10**10), "a step of"),
    ],
)
@pytest.mark.parametrize("container", ["hdf5", "npz"])
def test_a_huge_shape(tmp_path, container, shape, words):
    source = tmp_path / f"huge.{container}"
    if container == "hdf5":
        with h5py.File(source, "w") as file:
            file.create_dataset("data/demo_0/actions", shape, "f4")
    else:
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(
            header, {"descr": "<f4", "fortran_order": False, "shape": shape}
        )
        with zipfile.ZipFile(source, "w") as archive:
            for name in ("observations", "actions", "terminals"):
                archive.writestr(f"{name}.npy", header.getvalue())
    refuses_quickly(source, tmp_path, words)


def test_groups_that_are_linked_twice_at_each_level(tmp_path):
    with h5py.File(tmp_path / "diamond.hdf5", "w") as file:
        group = file.create_group("data/demo_0")
        for _ in range(30):
            group["b"] = group.create_group("a")
            group = group["a"]
    refuses_quickly(tmp_path / "diamond.hdf5", tmp_path, "4096 groups and arrays")


def write_buffer(root, values, codec, chunks):
    arrays = {
        "meta/episode_ends": (np.int64([len(values)]), None, [np.int64(len(values)).tobytes()])
    }
    for name, (array, compressor, stored) in (
        arrays | {"data/state": (values, codec, chunks)}
    ).items():
        (root / name).mkdir(parents=True)
        metadata = {"zarr_format": 2, "shape": array.shape, "chunks": (1, *array.shape[1:])}
        metadata |= {"dtype": array.dtype.str, "compressor": compressor, "filters": None}
        (root / name / ".zarray").write_text(json.dumps(metadata | {"fill_value": 0, "order": "C"}))
        for index, chunk in enumerate(stored):
            (root / name / f"{index}{'.0' * (array.ndim - 1)}").write_bytes(bytes(chunk))
    return root


@pytest.mark.parametrize("name", ["blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd"])
def test_a_chunk_cannot_outgrow_its_array(tmp_path, name):
    codec, values = numcodecs.get_codec({"id": name}), np.float32([[1, 2], [3, 4]])
    sound = write_buffer(tmp_path / "sound", values, codec.get_config(), map(codec.encode, values))
    assert_same(imported(sound, tmp_path)[0][0].observations["state"][:-1], values)
    bomb = write_buffer(
        tmp_path / "bomb", values, codec.get_config(), [codec.encode(bytes(2**25))] * 2
    )
    refuses_quickly(bomb, tmp_path, "holds more than the 8 bytes")


@pytest.mark.parametrize("name", ["jpegxl", "jpeg2k"])
def test_umis_pictures(tmp_path, name):
    imagecodecs = pytest.importorskip("imagecodecs")
    encode, decode = (getattr(imagecodecs, f"{name}_{verb}") for verb in ("encode", "decode"))
    frames = np.random.default_rng(0).integers(0, 255, (2, 32, 32, 3), np.uint8)
    codec, chunks = (
        {"id": f"imagecodecs_{name}", "level": 50},
        [encode(x, level=50) for x in frames],
    )
    dataset, notes = imported(write_buffer(tmp_path / "umi", frames, codec, chunks), tmp_path)
    assert_same(dataset[0].observations["state"][:-1], np.stack(list(map(decode, chunks))))
    assert "lossy" in notes
    large = [encode(np.zeros((512, 512, 3), np.uint8))] * 2
    refuses_quickly(write_buffer(tmp_path / "large", frames, codec, large), tmp_path, "A chunk of")


@needs_posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_next_try_cleans_up_after_a_killed_one(example_dataset, tmp_path):
    def export():
        export_dataset(example_dataset, tmp_path / "demos.hdf5", "robomimic")

    def import_():
        import_dataset(tmp_path / "demos.hdf5", tmp_path / "back")

    def die(convert, *where):
        setattr(*where, lambda *arguments, **options: os._exit(9))
        convert()

    for convert, *where in [
        (export, robomimic, "_write_demo"),
        (import_, GuardedWriter, "close"),
    ]:
        child = multiprocessing.get_context("fork").Process(target=die, args=(convert, *where))
        child.start(), child.join()
        assert child.exitcode == 9
        assert list(tmp_path.rglob("*incomplete*"))
        convert()
        assert not list(tmp_path.rglob("*incomplete*"))
    assert len(gr.open_dataset(tmp_path / "back")) == 8


def test_a_conversion_that_is_running_is_left_alone(example_dataset, tmp_path, monkeypatch):
    close = GuardedWriter.close

    def try_again_meanwhile(writer):
        monkeypatch.undo()
        with pytest.raises(FileExistsError, match="Another copy is being written"):
            gr.save_dataset(example_dataset, tmp_path / "copy")
        close(writer)

    monkeypatch.setattr(GuardedWriter, "close", try_again_meanwhile)
    assert len(gr.save_dataset(example_dataset, tmp_path / "copy")) == 8


def test_no_folder_is_removed_while_we_hold_a_file_in_it(example_dataset, tmp_path, monkeypatch):
    """Windows refuses that, so a conversion would wait for its own lock."""
    remove, held_by_folder = shutil.rmtree, []

    def note_open_files(folder, **options):
        open_files = [Path(file.path) for file in psutil.Process().open_files()]
        held_by_folder.append([file for file in open_files if file.is_relative_to(folder)])
        remove(folder, **options)

    monkeypatch.setattr(shutil, "rmtree", note_open_files)
    export_dataset(example_dataset, tmp_path / "demos.hdf5", "robomimic")
    import_dataset(tmp_path / "demos.hdf5", tmp_path / "back")
    assert held_by_folder
    assert not any(held_by_folder)
    assert not list(tmp_path.rglob("*incomplete*"))


def test_a_users_own_folders_are_never_cleaned_up(example_dataset, path):
    for name in ("incomplete/README", "parts/mine.txt"):
        (path / name).parent.mkdir(parents=True)
        (path / name).write_text("my notes")
    with pytest.raises(FileExistsError, match="exists already"):
        gr.save_dataset(example_dataset, path)
    assert (path / "parts/mine.txt").exists()
