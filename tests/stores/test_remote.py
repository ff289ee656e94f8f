"""Recording to, and reading from, a real S3 server."""

import datetime
import multiprocessing
import pickle
import secrets
import threading

import pytest
from click.testing import CliRunner

import gym_recorders as gr
from gym_recorders.cli.main import main
from gym_recorders.concurrency import run_all
from gym_recorders.stores.locations import open_store
from tests.cameras import CODECS, assert_filmed, record_cameras
from tests.comparing import assert_same_episodes
from tests.counters import SAME_STEP, assert_counts, counters, play, record_counters
from tests.timed_commits import commit_now
from tests.writer import test_keep_last_bytes as rolling
from tests.writer.test_many_writers import lose_a_freed_name, race

pytest.importorskip("obstore")
pytest.importorskip("moto")
from tests.object_store import BUCKET, KEY, SECRET, object_store

pytestmark = [
    pytest.mark.xdist_group("s3"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]
BACKOFF = {
    "init_backoff": datetime.timedelta(seconds=0.01),
    "max_backoff": datetime.timedelta(seconds=0.02),
    "base": 2,
}
IMPATIENT = {
    "retry_config": {
        "max_retries": 1,
        "retry_timeout": datetime.timedelta(seconds=5),
        "backoff": BACKOFF,
    }
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with object_store(tmp_path_factory.mktemp("s3")) as proxy:
        yield proxy


@pytest.fixture
def s3(server, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server.down, server.latency, server.dropped, server.requests = False, 0, 0, []
    return server


@pytest.fixture
def url():
    return f"s3://{BUCKET}/{secrets.token_hex(4)}/my run.zarr"


def test_same_as_in_a_folder_and_no_credential_is_kept(s3, url, path):
    s3.latency = 0.005
    remote = record_counters(url, mode=SAME_STEP, part="p/é", storage_options=s3.options)
    assert_same_episodes(remote, record_counters(path, mode=SAME_STEP))
    assert_same_episodes(pickle.loads(pickle.dumps(remote[:2])), remote[:2])
    store = open_store(url, s3.options)
    stored = b"".join(store.read_tail(key, 2**30).data for key in store.sizes(""))
    assert SECRET not in f"{stored} {remote!r} {remote.snapshot} {remote.metadata}"
    with pytest.raises(gr.DatasetError, match="already has a part 'p/é'"):
        record_counters(url, part="p/é", storage_options=s3.options)


def test_settings_from_the_environment_or_under_fsspecs_names(s3, url, monkeypatch):
    options = s3.options
    theirs = {
        "key": KEY,
        "secret": SECRET,
        "client_kwargs": {"endpoint_url": options["endpoint"], "region_name": "us-east-1"},
    }
    gr.DatasetWriter(url, None, None, storage_options=theirs).close()
    for name, value in options.items():
        monkeypatch.setenv(f"AWS_{name.upper()}", value)
    assert len(gr.open_dataset(url)) == 0
    with pytest.raises(FileNotFoundError, match="no dataset at"):
        gr.open_dataset(url + "/absent")
    with pytest.raises(OSError, match=r"s3://no-such-bucket/x"):
        gr.open_dataset("s3://no-such-bucket/x")


def test_credentials_in_a_url_are_refused_and_not_repeated():
    with pytest.raises(ValueError, match="not in the URL") as caught:
        gr.open_dataset(f"s3://me:{SECRET}@{BUCKET}/run.zarr")
    assert SECRET not in str(caught.value)


def test_passing_outage_in_mid_run(s3, url):
    def outage():
        s3.down, s3.dropped = True, 0
        threading.Timer(1, setattr, (s3, "down", False)).start()

    with gr.RecordDataset(counters(3, SAME_STEP), url, storage_options=s3.options) as envs:
        play(envs, 6)
        outage()
        envs.flush()
        assert s3.dropped
        play(envs, 6, reset=False)
    dataset = gr.open_dataset(url, storage_options=s3.options)
    outage()
    for episode in dataset:
        assert_counts(episode)
    assert s3.dropped
    assert dataset.total_steps == 36


def test_lasting_outage_is_raised_and_the_last_commit_stays(s3, url):
    with gr.RecordDataset(
        counters(3, SAME_STEP), url, storage_options=s3.options | IMPATIENT
    ) as envs:
        play(envs, 4)
        envs.flush()
        play(envs, 4, reset=False)
        s3.down = True
        with pytest.raises(OSError, match=r"run\.zarr/parts/") as caught:
            envs.flush()
    s3.down = False
    assert SECRET not in str(caught.value)
    assert gr.open_dataset(url, unfinished=True, storage_options=s3.options).total_steps == 12


def test_reads_are_ranged_merged_and_of_one_version(s3, url):
    options = {"storage_options": s3.options}
    with gr.RecordImages(counters(1, length=99), url, compression=None, **options) as envs:
        play(envs, 99)
        envs.flush()
        episode = gr.open_dataset(url, **options)[0]
        episode[:1]["images"]
        s3.requests.clear()
        assert episode[10:50].images["render"][:, 0, 0, 2].tolist() == list(range(10, 51))
        (request,) = s3.requests
        assert "range: bytes=57640-293963" in request.lower()
        play(envs, 9, reset=False)
    assert episode.images["render"][:, 0, 0, 2].tolist() == list(range(100))


def test_listings_are_paged(s3, url):
    store = open_store(url, s3.options)
    run_all(lambda index: store.write(f"parts/{index}/zarr.json", [b"{}"]), range(1005), 8)
    assert len(store.names("parts")) == len(store.sizes("parts")) == 1005


def test_damage_names_the_object(s3, url):
    dataset = record_counters(url, 3, part="p", storage_options=s3.options)
    store = open_store(url, s3.options)
    store.remove("parts/p/steps/actions")
    store.write("parts/p/steps/rewards/c.0.0", [b""])
    for column in ("actions", "rewards"):
        with pytest.raises(
            gr.DamagedDataError, match=f"{url}/parts/p/steps/{column}/c.0.0 is damaged"
        ):
            dataset[0][column]


def test_copying_there_and_back(s3, url, path, tmp_path):
    dataset = record_counters(path, 5)
    remote = gr.save_dataset(dataset, url, storage_options=s3.options)
    assert {key.split("/")[0] for key in open_store(url, s3.options).sizes("")} == {
        "parts",
        "roster",
        "zarr.json",
    }
    assert_same_episodes(gr.save_dataset(remote, tmp_path / "back"), dataset)


def test_reading_after_a_fork(s3, url):
    dataset = record_counters(url, 5, storage_options=s3.options)
    child = multiprocessing.get_context("fork").Process(target=lambda: assert_counts(dataset[1]))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
    assert_counts(dataset[2])


def test_writers_and_a_reader_at_once(s3, url):
    race(url, storage_options=s3.options)


def test_a_slow_writer_leaves_a_freed_name_to_its_rival(s3, url, monkeypatch):
    lose_a_freed_name(url, monkeypatch, storage_options=s3.options)


def test_every_command(s3, url, tmp_path):
    settings = [f"--storage-option={name}={value}" for name, value in s3.options.items()]
    for arguments in [
        ["record", "CartPole-v1", url, "--envs=1", "--steps=12", "--seed=0", "--render"],
        ["info", url],
        ["verify", url],
        ["replay", url],
        ["plot", url, "-o", tmp_path / "plot.png"],
        ["video", url, "--episode=0", "-o", tmp_path / "video.mp4"],
        ["report", url, "-o", tmp_path / "report.html"],
        ["copy", url, f"{url}-copy", "--columns=observations", "--columns=actions"],
        ["export", f"{url}-copy", tmp_path / "demos.hdf5", "--format=robomimic"],
        ["import", tmp_path / "demos.hdf5", f"{url}-imported"],
    ]:
        result = CliRunner().invoke(main, [*map(str, arguments), *settings])
        assert result.exit_code == 0, result.output
        assert SECRET not in result.output
    assert SECRET not in (tmp_path / "report.html").read_text()
    assert gr.open_dataset(f"{url}-imported", storage_options=s3.options).total_steps == 12


def test_a_hash_is_part_of_the_name(s3, url):
    for run in (1, 2):
        dataset = record_counters(f"{url}/trial#{run}/d", run, storage_options=s3.options)
        assert dataset.total_steps == 3 * run
    assert sorted(open_store(url, s3.options).names("")) == ["trial#1", "trial#2"]


@pytest.mark.parametrize("recorded_again", [False, True])
def test_a_removed_prefix_is_noticed(s3, url, recorded_again):
    options, store = {"part": "p", "storage_options": s3.options}, open_store(url, s3.options)
    with gr.RecordDataset(counters(), url, **options) as stale:
        play(stale, 3)
        stale.flush()
        store.remove("")
        if recorded_again:
            record_counters(url, **options)
        before = store.sizes("")
        with pytest.raises(OSError, match="was removed"):
            stale.flush()
    assert store.sizes("") == before


def test_a_timed_commit_takes_five_requests_whatever_the_columns(s3, url):
    envs = counters(2, SAME_STEP, info=lambda state: {f"key{i}": 1.0 for i in range(10)})
    options = {"infos": True, "flush_interval": 1e6, "storage_options": s3.options}
    with gr.RecordDataset(envs, url, keys=["state"], **options) as envs:
        envs.reset()
        for _ in range(5):
            play(envs, 3, reset=False)
            s3.requests.clear()
            commit_now(envs)
            assert 0 < len(s3.requests) <= 5
        live = gr.open_dataset(url, storage_options=s3.options)
        assert_counts(live[0])
    assert gr.verify_dataset(live, progress=False).ok
    assert live[-1].infos["key9"].all()


def test_choosing_and_editing(s3, url):
    options = {"storage_options": s3.options}
    with gr.RecordDataset(
        counters(), url, keep=lambda e: e["env"], buffer_bytes=1, **options
    ) as envs:
        play(envs, 4)
    dataset = gr.open_dataset(url, **options)
    gr.label_episodes(dataset, task=["a", "b"])
    keys = gr.delete_episodes(dataset[0])
    assert gr.open_dataset(url, **options).labels["task"].tolist() == ["b"]
    gr.restore_episodes(url, keys, **options)
    assert_same_episodes(gr.open_dataset(url, **options), dataset)


@pytest.mark.parametrize("codec", CODECS)
def test_frame_codecs(s3, url, codec):
    dataset = record_cameras(url, codec, steps=20, storage_options=s3.options)
    assert_filmed(dataset[1].observations, ["rgb"] * (codec != "delta"))
    assert gr.verify_dataset(dataset).ok


def test_keep_last_bytes_holds_across_restarts(s3, url):
    for steps in (250, 300):
        dataset = rolling.record(url, steps, storage_options=s3.options)
    size = sum(dataset.catalog.stores[0].sizes("").values())
    assert 0.5 * rolling.LIMIT < size < 1.25 * rolling.LIMIT
    assert len(dataset.metadata) == 1
    rolling.assert_exact(dataset[-6:])
    assert gr.verify_dataset(dataset).ok
