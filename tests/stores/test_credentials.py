"""Storage keys reach workers and no file, and a slow link is no dead one."""

import datetime
import multiprocessing
import pickle
import threading
from concurrent.futures import ProcessPoolExecutor

import boto3
import botocore.credentials
import botocore.session
import distributed
import pytest
from obstore.auth.boto3 import Boto3CredentialProvider

import gym_recorders as gr
from gym_recorders.stores import remote
from gym_recorders.stores.credentials import picklable_options
from gym_recorders.stores.locations import open_store
from tests.counters import record_counters
from tests.object_store import KEY, SECRET
from tests.platforms import FORK
from tests.stores.test_remote import s3, server, url  # noqa: F401

# ruff: noqa: F811 (fixtures)
pytestmark = [
    pytest.mark.xdist_group("credentials"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]


def sso_options(options):
    """A provider whose credentials refresh, as those of SSO and of roles do."""
    keys = {
        "access_key": KEY,
        "secret_key": SECRET,
        "token": None,
        "expiry_time": "2099-01-01T00:00Z",
    }
    core = botocore.session.get_session()
    core._credentials = botocore.credentials.RefreshableCredentials.create_from_metadata(
        keys, lambda: keys, "sso"
    )
    provider = Boto3CredentialProvider(
        boto3.Session(botocore_session=core, region_name="us-east-1")
    )
    return {"endpoint": options["endpoint"], "credential_provider": provider}


def first_action(windows):
    options = windows.reader._catalog.stores[0].options
    assert options.keys() & {"secret_access_key", "credential_provider"}
    return int(windows[1]["actions"])


@pytest.mark.parametrize("make_options", [dict, sso_options])
def test_workers_get_the_keys_and_a_checkpoint_does_not(s3, url, make_options, tmp_path):
    dataset = record_counters(url, storage_options=make_options(s3.options))
    windows = dataset.transitions()
    checkpoint = pickle.dumps({"batches": windows.batches(2), "episode": dataset[0]})
    assert SECRET.encode() not in checkpoint
    assert len(pickle.loads(checkpoint)["batches"][0]["step"]) == 2
    forked = FORK.Process(target=lambda: first_action(windows))
    forked.start(), forked.join()
    assert forked.exitcode == 0
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(first_action, windows).result() == 1
        assert gr.verify_dataset(dataset, executor=pool).ok
        assert len(gr.save_dataset(dataset[:1], tmp_path / "copy", executor=pool)) == 1


def test_a_users_own_dask_task_gets_the_keys(s3, url):
    windows = record_counters(url, storage_options=s3.options).transitions()
    settings = {"n_workers": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as client:
        assert client.submit(first_action, windows).result() == 1


class Expiring:
    def __init__(self):
        self.lock = threading.Lock()

    def __call__(self):
        return {"token": "old", "expires_at": datetime.datetime.now(datetime.UTC)}


def test_a_worker_says_that_its_credentials_have_expired():
    carried = pickle.loads(pickle.dumps(picklable_options({"credential_provider": Expiring()})))
    with pytest.raises(PermissionError, match="have expired"):
        carried["credential_provider"]()


def test_a_slow_upload_gets_the_time_that_it_needs(s3, url, monkeypatch):
    monkeypatch.setattr(remote, "_STALL_SECONDS", 1)
    monkeypatch.setattr(s3, "upload_bytes_a_second", 2**18)
    store = open_store(url, s3.options | {"retry_config": {"max_retries": 0}})
    store.write("shard", [bytes(2**19)])
    assert store.read_tail("shard", 1).file_size == 2**19
    monkeypatch.setattr(s3, "latency", 2)
    with pytest.raises(OSError, match="shard"):
        store.read_tail("shard", 1)
