"""A dataset as a colleague gets it: as a zip, from a web server, or from Hugging Face's cache."""

import contextlib
import functools
import http.server
import multiprocessing
import os
import pickle
import shutil
import socket
import struct
import subprocess
import threading
import zipfile

import numpy as np
import pytest
import zarr

import gym_recorders as gr
from gym_recorders import limits
from tests.cameras import cameras, record_cameras
from tests.comparing import assert_same, assert_same_episodes, fingerprint
from tests.object_store import BUCKET, object_store
from tests.platforms import needs_posix
from tests.waiting import wait_until

NGINX = """
daemon off; master_process off; pid {0}/pid; error_log {0}/errors; events {{}}
http {{
    log_format sizes $body_bytes_sent; access_log {0}/sent sizes; etag {2};
    client_body_temp_path {0}; proxy_temp_path {0}; fastcgi_temp_path {0};
    uwsgi_temp_path {0}; scgi_temp_path {0};
    server {{ listen 127.0.0.1:{1}; root {0}; }}
}}
"""


@pytest.fixture
def dataset(path):
    record_cameras(path, {"observations/rgb": "h264"})
    gr.label_episodes(gr.open_dataset(path)[0], task="look")
    return gr.open_dataset(path)


@pytest.fixture
def zipped(dataset, tmp_path):
    gr.save_dataset(dataset, tmp_path / "my run.zarr.zip")
    return tmp_path / "my run.zarr.zip"


def last_frames(dataset):
    return dataset[-1].observations["rgb"]


def test_a_copy_is_one_file_that_every_reader_opens(dataset, zipped, tmp_path):
    assert sorted(os.listdir(tmp_path)) == [zipped.name, "run.zarr"]
    opened = gr.open_dataset(zipped)
    assert_same_episodes(opened, dataset)
    assert_same_episodes(gr.save_dataset(zipped, tmp_path / "back"), dataset)
    assert gr.verify_dataset(zipped).ok
    assert gr.summarize_dataset(zipped)["total_steps"] == dataset.total_steps
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_same(pool.apply(last_frames, [opened]), last_frames(dataset))
    with zarr.storage.ZipStore(zipped, mode="r") as store:
        (part,) = zarr.open_group(store, mode="r")["parts"].group_values()
        depth = part["steps/observations/depth"][:2, 0]
    assert_same(depth, dataset[0].observations["depth"][:2])


def rezip(folder, target, rename, method=zipfile.ZIP_DEFLATED, more=()):
    with zipfile.ZipFile(target, "w", method) as archive:
        for file in sorted(filter(os.path.isfile, folder.rglob("*"))):
            archive.writestr(rename(file.relative_to(folder).as_posix()), file.read_bytes())
        for name in more:
            archive.writestr(name, "{}")
    return target


def test_zips_that_other_tools_make(dataset, path, tmp_path):
    of_finder = ["__MACOSX/run.zarr/._zarr.json", "run.zarr/parts/.DS_Store", "notes.txt"]
    made = [
        shutil.make_archive(tmp_path / "inside", "zip", path),
        shutil.make_archive(tmp_path / "around", "zip", tmp_path, "run.zarr"),
        rezip(path, tmp_path / "finder.ZIP", "run.zarr/{}".format, more=of_finder),
        rezip(path, tmp_path / "powershell", lambda name: f"run/{name}".replace("/", "\\")),
    ]
    for file in made:
        assert_same_episodes(opened := gr.open_dataset(file), dataset)
        assert opened[0].labels == {"task": "look"}


def test_zips_that_cannot_be_read_say_what_to_do(zipped, path, tmp_path, monkeypatch):
    (tmp_path / "cut.zip").write_bytes(zipped.read_bytes()[:-50])
    cases = {
        "download the zip again": tmp_path / "cut.zip",
        "unusual compression": rezip(path, tmp_path / "a.zip", str, zipfile.ZIP_BZIP2),
        "more than one dataset": rezip(
            path, tmp_path / "b.zip", "a/{}".format, more=["b/zarr.json"]
        ),
        "too large.*zip -r0": rezip(path, tmp_path / "c.zip", str),
    }
    monkeypatch.setattr(limits, "MAX_DEFLATED_BYTES", 10_000)
    for message, file in cases.items():
        with pytest.raises(gr.DatasetError, match=message):
            gr.open_dataset(file)
    with pytest.raises(FileNotFoundError, match="no dataset"):
        gr.open_dataset(tmp_path / "none.zip")


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize(("field", "claim"), [(24, 2**28), (24, 9), (42, 2**30), (42, 5)])
def test_a_members_claims_are_checked(dataset, path, tmp_path, method, field, claim):
    """In the directory, a member's size is at byte 24 of its 46, and its place at byte 42."""
    file = rezip(path, tmp_path / "a.zip", str, method)
    name = next(path.glob("parts/*/steps/actions/c.*")).relative_to(path).as_posix()
    data = bytearray(file.read_bytes())
    struct.pack_into("<I", data, data.rindex(name.encode()) - 46 + field, claim)
    file.write_bytes(data)
    with pytest.raises(gr.DamagedDataError, match="steps/actions"):
        _ = gr.open_dataset(file)[0].actions


def test_a_zip_is_never_changed(zipped, tmp_path):
    before, opened = fingerprint(tmp_path), gr.open_dataset(zipped)
    for change in (
        lambda: gr.delete_episodes(opened[0]),
        lambda: gr.trim_episodes(opened[0], 1),
        lambda: gr.RecordDataset(cameras(), zipped),
        lambda: gr.DatasetWriter(tmp_path / "new.zip", None, None),
    ):
        with pytest.raises(gr.DatasetError, match="can only be read"):
            change()
    with pytest.raises(FileExistsError):
        gr.save_dataset(opened, zipped)
    assert fingerprint(tmp_path) == before


def test_a_zip_that_was_replaced_is_noticed(dataset, zipped, tmp_path):
    opened = gr.open_dataset(zipped)
    gr.save_dataset(dataset[::-1], tmp_path / "other.zip")
    os.replace(tmp_path / "other.zip", zipped)
    with pytest.raises(gr.DatasetError, match="replaced"):
        list(map(len, (episode.observations for episode in opened)))


def test_a_folder_may_be_named_like_a_zip(dataset, path):
    shutil.copytree(path, path.with_suffix(".zip"))
    assert_same_episodes(gr.open_dataset(path.with_suffix(".zip")), dataset)


def test_a_zip_in_an_object_store(dataset, zipped, tmp_path):
    obstore = pytest.importorskip("obstore")
    with object_store(tmp_path) as s3:
        store = obstore.store.S3Store(BUCKET, client_options={"allow_http": True}, **s3.options)
        store.put("a.zip", zipped.read_bytes())
        opened = gr.open_dataset(f"s3://{BUCKET}/a.zip", storage_options=s3.options)
        assert_same_episodes(pickle.loads(pickle.dumps(opened))[:3], dataset[:3])
        with pytest.raises(ValueError, match="Upload it afterwards"):
            gr.save_dataset(dataset, f"s3://{BUCKET}/b.zip", storage_options=s3.options)


@contextlib.contextmanager
def nginx(folder, etag):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "nginx.conf").write_text(NGINX.format(folder, port, etag))
    with subprocess.Popen(
        ["nginx", "-c", folder / "nginx.conf", "-e", folder / "errors"]
    ) as server:
        try:
            wait_until((folder / "pid").exists)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


@pytest.mark.heavy
@pytest.mark.parametrize("etag", ["on", "off"])
def test_a_web_server_sends_only_what_is_needed(path, tmp_path, etag):
    frames = np.random.default_rng(0).integers(0, 256, (300, 128, 128, 3), np.uint8)
    with gr.DatasetWriter(path, None, None) as writer:
        images = {"noise": frames}
        writer.add_episode(None, None, np.ones(299), terminated=1, truncated=0, images=images)
    gr.save_dataset(path, tmp_path / "my run.zip")
    with nginx(tmp_path, etag) as url:
        windows = gr.open_dataset(f"{url}/my%20run.zip").windows({"images/noise": 0})
        assert_same(windows[[5, 200]]["images/noise"], frames[[5, 200]])
        assert sum(map(int, (tmp_path / "sent").read_text().split())) < frames.nbytes / 30
        assert gr.verify_dataset(f"{url}/my run.zip").ok
        with pytest.raises(gr.DatasetError, match="share it as one file"):
            gr.open_dataset(f"{url}/run.zarr")
        with pytest.raises(FileNotFoundError, match="no dataset"):
            gr.open_dataset(f"{url}/none.zip")


def test_a_server_without_ranges_or_listings(zipped, tmp_path):
    pytest.importorskip("obstore")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name, message in [(zipped.name, "no range requests"), ("run.zarr", "as one file")]:
            with pytest.raises(gr.DatasetError, match=message):
                gr.open_dataset(f"http://127.0.0.1:{server.server_port}/{name}")
        server.shutdown()


def as_hub_cache(files, source, cache):
    """Every second blob lies in the store that all repositories share."""
    repository = cache / "datasets--lab--run"
    for folder in (cache / "blobs/00", repository / "blobs"):
        folder.mkdir(parents=True)
    (cache / "blobs/.huggingface-shared-blobs").write_text("1")
    for number, file in enumerate(files):
        blob, link = repository / f"blobs/{number}", repository / "snapshots/abc"
        link /= file.relative_to(source)
        if number % 2:
            shutil.copy(file, blob)
        else:
            blob.symlink_to(shutil.copy(file, cache / f"blobs/00/{number}"))
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(blob, link.parent))
    return repository / "snapshots/abc"


@needs_posix
def test_hugging_faces_cache_opens_and_other_links_do_not(dataset, zipped, path, tmp_path):
    files = [zipped, *filter(os.path.isfile, path.rglob("*"))]
    snapshot = as_hub_cache(files, tmp_path, tmp_path / "hub")
    for name in (zipped.name, "run.zarr"):
        assert_same_episodes(pickle.loads(pickle.dumps(gr.open_dataset(snapshot / name))), dataset)
    sizes = [gr.summarize_dataset(x)["stored_bytes"] for x in (snapshot / "run.zarr", path)]
    assert sizes[0] == sizes[1]
    link = next(snapshot.glob("run.zarr/parts/*/steps/actions/c.*"))
    link.unlink(), link.symlink_to(tmp_path / link.relative_to(snapshot))
    with pytest.raises(gr.DamagedDataError, match="links to outside"):
        _ = gr.open_dataset(snapshot / "run.zarr")[0].actions
