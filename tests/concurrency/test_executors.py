"""Copying, importing, verifying and statistics on executors give what they give serially."""

import contextlib
import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from click.testing import CliRunner

import gym_recorders as gr
from gym_recorders import interop
from gym_recorders.cli.main import main
from gym_recorders.reader import statistics
from gym_recorders.tools.copy_source import Copy
from gym_recorders.tools.merging import project
from gym_recorders.tools.transfer import transfer
from gym_recorders.writer.options import CodecChoice
from tests.comparing import assert_same, assert_same_episodes
from tests.counters import SAME_STEP, record_counters

pytestmark = pytest.mark.xdist_group("dask")


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "worker_dashboard_address": "127.0.0.1:0",
    }
    scheduler = {"dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, scheduler_kwargs=scheduler, **local
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


class Twice(ThreadPoolExecutor):
    """Runs each task to its end twice, as when the first answer is lost."""

    def submit(self, call, /, *arguments):
        return super().submit(lambda: (call(*arguments), call(*arguments))[1])


@pytest.fixture(params=["twice", "processes", "dask"])
def executor(request):
    if request.param == "dask":
        opened = contextlib.nullcontext(request.getfixturevalue("client").get_executor())
    elif request.param == "processes":
        opened = ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))
    else:
        opened = Twice(2)
    with opened as executor:
        yield executor


@pytest.fixture
def dataset(path):
    record_counters(path, 9, part="a")
    return record_counters(path, 6, mode=SAME_STEP, part="b")


def test_results_equal_the_serial_ones(dataset, path, tmp_path, executor, monkeypatch):
    view = dataset[::-1]
    copy = gr.save_dataset(view, tmp_path / "copy", executor=executor)
    assert len(copy.metadata) == 8
    assert_same_episodes(copy, view)

    monkeypatch.setattr(statistics, "_READ_ENTRIES", 5)
    assert_same(view.statistics("observations", executor=executor), view.statistics("observations"))

    interop.export_dataset(dataset, tmp_path / "demos.hdf5", "robomimic")
    imports = [
        interop.import_dataset(tmp_path / "demos.hdf5", tmp_path / name, executor=how)
        for name, how in (("serial", None), ("parallel", executor))
    ]
    assert imports[0] == imports[1]
    assert_same_episodes(
        gr.open_dataset(tmp_path / "parallel"), gr.open_dataset(tmp_path / "serial")
    )

    (path / "parts/b/steps/actions/c.0.0").unlink()
    assert gr.verify_dataset(path, executor=executor) == gr.verify_dataset(path)


class Fatal(Copy):
    """Kills its worker once, after it has committed an episode."""

    marker: str = ""

    def write(self, index, writer):
        notes = super().write(index, writer)
        if index == 5 and not os.path.exists(self.marker):
            writer.flush()
            os.mkdir(self.marker)
            os.kill(os.getpid(), signal.SIGKILL)
        return notes


def test_a_worker_that_dies_doubles_nothing(dataset, tmp_path, client):
    source = Fatal(project([dataset], None, {}), CodecChoice.parse(None), False)
    source.marker = str(tmp_path / "died")
    transfer(source, tmp_path / "copy", {}, executor=client.get_executor())
    assert (tmp_path / "died").exists()
    assert_same_episodes(gr.open_dataset(tmp_path / "copy"), dataset)
    assert sorted(os.listdir(tmp_path / "copy")) == ["parts", "roster", "zarr.json"]


def test_commands_on_a_scheduler(dataset, path, tmp_path, client):
    interop.export_dataset(dataset, tmp_path / "demos.hdf5", "robomimic")
    for command, source in (("copy", path), ("import", tmp_path / "demos.hdf5")):
        arguments = [
            command,
            str(source),
            str(tmp_path / command),
            "--scheduler",
            client.scheduler.address,
        ]
        result = CliRunner().invoke(main, arguments)
        assert result.exit_code == 0, result.output
        assert_same(
            gr.open_dataset(tmp_path / command).episodes["return"], dataset.episodes["return"]
        )
