import json
import os
import pathlib
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import gym_recorders as gr
from gym_recorders.cli.main import main
from tests.comparing import assert_same, assert_same_episodes, fingerprint
from tests.counters import assert_counts, counters, play, record_counters
from tests.viewers.recordings import write_awkward

OPTIONAL = "PIL ale_py av dask distributed h5py matplotlib minigrid obstore pandas pyarrow torch"


def examples(text):
    return re.findall(r"^ +gym-recorders (.*)$", text, re.MULTILINE)


def test_the_examples_in_the_help_run(run):
    overview = examples(run("--help").stdout)
    assert {line.split()[0] for line in overview} == set(main.commands) - {"lerobot-train"}
    for line in overview:
        run(line)
    for name in dict.fromkeys(line.split()[0] for line in overview):
        (line,) = examples(run(f"{name} --help").stdout)
        assert line.startswith(name)
        run(line + (" --overwrite" if " -o " in line else ""))


def test_help_and_import_load_nothing_optional():
    code = f"""
import runpy, sys, gym_recorders
assert "click" not in sys.modules
sys.argv[1:] = ["--help"]
try:
    runpy.run_module("gym_recorders", run_name="__main__")
finally:
    print(sorted(set({OPTIONAL.split()}) & set(sys.modules)))
"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.startswith("Usage: gym-recorders")
    assert output.endswith("\n[]\n")


def test_a_bar_shows_on_a_terminal_and_not_in_a_pipe(run, monkeypatch):
    pty, termios = pytest.importorskip("pty"), pytest.importorskip("termios")
    assert run("record CartPole-v1 piped --steps 5").stderr == ""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    with open(theirs, "w") as terminal, open(ours, "rb", buffering=0) as screen:
        monkeypatch.setattr(sys, "stderr", terminal)
        main(["record", "CartPole-v1", "shown", "--steps", "5"], standalone_mode=False)
        monkeypatch.undo()
        print("end", file=terminal, flush=True)
        assert b"Recording" in screen.read(4096)


def test_record_takes_a_policy_and_an_env_from_modules(run):
    pathlib.Path("my_task.py").write_text(
        "import gymnasium as gym\n"
        "gym.register('Mine-v0', 'gymnasium.envs.classic_control:CartPoleEnv')\n"
        "def lean(observations): return (observations[:, 2] > 0).astype(int)\n"
    )
    run("record my_task:Mine-v0 run --envs 2 --steps 60 --policy my_task:lean --seed 5")
    dataset = gr.open_dataset("run")
    assert {episode.seed for episode in dataset} == {5, 6, None}
    for episode in dataset:
        assert_same(episode.actions, (episode.observations[:-1, 2] > 0).astype(int))
    del sys.modules["my_task"], sys.modules["gymnasium"].registry["Mine-v0"]
    assert "--import" in run("replay run", 1).stderr
    assert f"{len(dataset)} of {len(dataset)} episodes" in run("replay run --import my_task").stdout


def test_a_policy_that_fails_keeps_its_traceback_and_blocks_no_second_try(run):
    with pytest.raises(RuntimeError, match="json:loads failed") as caught:
        run("record CartPole-v1 run --policy json:loads")
    assert isinstance(caught.value.__cause__, TypeError)
    assert "actions" in run("record CartPole-v1 run --policy copy:copy", 1).stderr
    assert "1 episode (3 steps)" in run("record CartPole-v1 run --steps 3").stdout


def test_record_repeats_only_with_a_seed(run):
    for name in ("a --seed 1", "b --seed 1", "c", "c --append"):
        run(f"record Pendulum-v1 {name} --steps 20")
    assert_same_episodes(gr.open_dataset("a"), gr.open_dataset("b"))
    assert len(set(gr.open_dataset("c").episodes["seed"])) == 2


@pytest.mark.parametrize("keys", ["image direction", "image,direction", "image --keys=direction"])
def test_record_takes_keys_in_any_spelling(run, keys):
    run(f"record MiniGrid-Empty-5x5-v0 run --keys {keys} --steps 2")
    assert set(gr.open_dataset("run").observation_space) == {"image", "direction"}


def test_a_new_process_finds_atari(run):
    run("record ALE/Pong-v5 run --steps 20")
    command = [sys.executable, "-m", "gym_recorders", "replay", "run"]
    assert "1 of 1 episode replayed" in subprocess.check_output(command, text=True)


def test_replay_never_imports_what_a_dataset_names(run):
    pathlib.Path("planted.py").write_text("open('ran', 'w').close()")
    dataset = gr.record_rollouts("CartPole-v1", "run", steps=2)
    spaces, episode = (dataset.observation_space, dataset.action_space), dataset[0]
    with gr.DatasetWriter("other", *spaces, env_spec={"id": "planted:CartPole-v1"}) as writer:
        values = episode.observations, episode.actions, episode.rewards
        writer.add_episode(*values, terminated=True, truncated=False, seed=episode.seed)
    assert "not registered" in run("replay other", 1).stderr
    assert not os.path.exists("ran")


def test_replay_fails_when_it_can_check_nothing(run):
    record_counters("run")
    assert run("replay run --episodes 0:2", 1).stdout.splitlines() == [
        "No episode could be checked",
        "Not checked: 2 episodes from an unknown env (0:2)",
    ]


def test_info(run):
    with gr.RecordDataset(counters(), "run") as envs:
        assert re.search(r"episodes +0\n", run("info run").stdout)
        play(envs, 2)
        envs.flush()
        text = run("info run").stdout
        assert json.loads(run("info run --json --unfinished").stdout)["total_steps"] == 6
    assert re.search(r"episodes +1 \(1 terminated\)\nunfinished +2 \(left out", text)
    assert re.search(r"observations/pixels +uint8 +\(40, 48, 3\) +40.3 kB .* zstd", text)


def test_text_stays_text(run):
    dataset = write_awkward("run")
    next(pathlib.Path("run").glob("parts/*/steps/actions/c.*")).unlink()
    for line, status in [("info run", 0), ("verify run", 1), ("replay run", 1), ("copy run b", 1)]:
        assert all(map(str.isprintable, run(line, status).output.split("\n")))
    assert r"\x1b[2J\n\u202e日本" in run("info run").stdout
    assert list(json.loads(run("info run --json").stdout)["parts"]) == [dataset[0].part]


def test_copy_filters_merges_and_changes_no_source(run):
    record_counters("a", part="p")
    record_counters("b", part="p", steps=7)
    before = fingerprint("a") | fingerprint("b")
    both = gr.open_dataset(["a", "b"])
    run("copy a b all --compression none")
    assert_same_episodes(gr.open_dataset("all"), both)
    run("copy a b picked --episodes -2:,0:2,1,5")
    assert_same_episodes(gr.open_dataset("picked"), both[[-2, -1, 0, 1, 5]])
    run("copy a b good --min-return 3 --complete")
    good = both.filter(lambda episode: episode.rewards.sum() >= 3 and not episode.interrupted)
    assert_same_episodes(gr.open_dataset("good"), good)
    run("copy a light --columns observations/state actions --compression gzip")
    run("copy --columns observations/state,actions a light2 --compression gzip")
    for name in ("light", "light2"):
        columns = json.loads(run(f"info {name} --json").stdout)["columns"]
        assert list(columns) == ["observations/state", "actions", "rewards"]
        assert columns["actions"]["compression"] == ["gzip"]
    assert fingerprint("a") | fingerprint("b") == before


def test_copy_tells_of_unfinished_episodes(run):
    with gr.RecordDataset(counters(), "run") as envs:
        play(envs, 2)
        envs.flush()
        assert "Also copied 2 unfinished" in run("copy run a").stdout
        assert "Copied 3 of 3" in run("copy run b --unfinished").stdout


@pytest.fixture
def damaged(run, small_files):
    record_counters("run", part="a")
    record_counters("run", part="b")
    pathlib.Path("run/parts/a/zarr.json").write_text("{")
    pathlib.Path("run/parts/b/steps/images/render/c.0.0.0.0.0").unlink()


def test_verify_lists_what_copy_then_skips(run, damaged):
    output = run("verify run", 1).stdout
    assert "Lost part: a" in output
    count, total = map(int, re.search(r"Damaged episodes: (\d+) of (\d+)", output).groups())
    assert "--skip-damaged" in run("copy run saved", 1).stderr
    assert not os.path.exists("saved")
    warnings = run("copy run saved --skip-damaged").stderr.splitlines()
    assert [line[:13] for line in warnings] == ["Warning: Skip"] * 2
    assert f"No damage in {total - count} episodes" in run("verify saved").stdout
    for episode in gr.open_dataset("saved"):
        assert_counts(episode)


def test_workers_give_the_same_results(run, damaged):
    assert run("verify run --workers 2", 1).stdout == run("verify run", 1).stdout
    shutil.rmtree("run/parts/a")
    run("copy run serial --skip-damaged")
    run("copy run parallel --skip-damaged --workers 1")
    assert_same_episodes(gr.open_dataset("parallel"), gr.open_dataset("serial"))


def test_a_scheduler_does_the_work(run, damaged):
    distributed = pytest.importorskip("distributed")
    settings = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, processes=False, **settings) as cluster:
        remote = run(f"verify run --scheduler {cluster.scheduler_address}", 1)
        assert cluster.scheduler.n_tasks > 0
    assert remote.stdout == run("verify run", 1).stdout


def test_export_and_import(run):
    pytest.importorskip("h5py")
    dataset = gr.record_rollouts("CartPole-v1", "run", steps=50)
    counts = f"({dataset.total_steps} steps)"
    assert f"{counts} as minari" in run("export run root/pole-v0 --format minari").stdout
    assert f"{counts} from minari" in run("import root/pole-v0 back").stdout
    for ours, theirs in zip(gr.open_dataset("back"), dataset, strict=True):
        np.testing.assert_array_equal(ours.observations, theirs.observations)
    assert "\nNote: " in run("export run buffer.zarr --format diffusion-policy").stdout


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    path = tmp_path_factory.mktemp("small") / "run"
    record_counters(path, steps=4)
    return path


MISTAKES = {
    "info nowhere": "Check the path",
    "verify nowhere": "Check the path",
    "info taken.png": "is a file",
    "info": "--help",
    "inf run": "--help",
    "info run --storage-option hunter2": "KEY=VALUE",
    "info run --storage-option secret=hunter2": "local path",
    "info s3://me:hunter2@bucket/run": "not in the URL",
    "record CartPol-v1 new": "module:Id",
    "record CartPole-v9 new": "module:Id",
    "record no_module:Env-v0 new": "Install it",
    "record CartPole-v1 run": "--append",
    "record CartPole-v1 new --keys image": "no keys",
    "record CartPole-v1 new --steps 0": "--help",
    "record CartPole-v1 new --policy json": "module:function",
    "record CartPole-v1 new --policy json:act": "no function 'act'",
    "record CartPole-v1 new --policy my/agent.py:act": "my.agent",
    "plot run -o taken.png": "--overwrite",
    "plot run -o new.doc": "must end in .png",
    "plot run -o no/new.png": "Create it",
    "video run -o new.mp4 --episode 4": "from 0 to 3",
    "video run -o new.mp4 --column depth": "images/render",
    "video run -o new.mp4 --column actions": "Choose one of",
    "video run -o new.mp4 --fps 0": "fps must be",
    "report run -o s3://bucket/new.html": "local file",
    "copy run run": "exists already",
    "copy run run/new": "inside",
    "copy run new --episodes 1-3": "0:100,250",
    "copy run new --episodes 0,9": "from 0 to 3",
    "copy run new --min-return 1000": "None of the 4",
    "copy run new --columns depth": "images/render",
    "copy run new --compression-level 99": "from -131072 to 22",
    "verify run --workers 2 --scheduler here": "not both",
    "import nowhere new": "nowhere",
    "export run new --format csv": "minari",
}


@pytest.mark.parametrize(("line", "advice"), MISTAKES.items())
def test_a_mistake_gets_one_line_and_leaves_nothing(run, small, line, advice):
    shutil.copytree(small, "run")
    pathlib.Path("taken.png").write_text("mine")
    before = fingerprint(".")
    usage = ("--help", "KEY=VALUE", "module:function", "0:100,250", "not both", "minari")
    result = run(line, 2 if advice in usage else 1)
    (message,) = result.output.splitlines()
    assert advice in message
    assert "hunter2" not in message
    assert fingerprint(".") == before


@pytest.mark.parametrize(
    ("line", "module", "extra"),
    [
        ("plot {} -o a.png", "matplotlib.figure", "plot"),
        ("video {} -o a.mp4", "av", "video"),
        ("video {} -o a.gif", "PIL", "video"),
        ("report {} -o a.html", "matplotlib", "report"),
        ("verify {} --scheduler here", "distributed", "dask"),
    ],
)
def test_a_missing_extra_is_named(run, small, monkeypatch, line, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, "gym_recorders.format.codecs.mp4", raising=False)
    (message,) = run(line.format(small.as_posix()), 1).output.splitlines()
    assert f'pip install "gym-recorders[{extra}]"' in message
    assert os.listdir() == []


def test_label_delete_and_restore(run):
    count = len(record_counters("run.zarr"))
    run('label run.zarr --episodes 0:2 success=true "task=a = b" pose=[1,2] id=007')
    labels = gr.open_dataset("run.zarr")[1].labels
    assert labels | {"pose": labels["pose"].tolist()} == {
        "success": True,
        "task": "a = b",
        "pose": [1, 2],
        "id": "007",
    }
    assert "a = b (2)" in run("info run.zarr").output
    assert "There is no episode 99" in run("delete run.zarr --episodes 0,99", 1).output
    key = run("delete run.zarr --episodes 0").output.split()[-1]
    run(f"delete run.zarr --episodes {gr.open_dataset('run.zarr')[-1].key}")
    assert run("restore run.zarr --list").output.split()[0] == key
    assert "deleted   2" in run("info run.zarr").output
    assert "Restored 1 episode" in run(f"restore run.zarr {key}").output
    assert "no episode's key" in run("restore run.zarr 3", 1).output
    run("restore run.zarr --all")
    assert len(gr.open_dataset("run.zarr")) == count


def test_frame_codecs(run):
    frames = np.random.default_rng(0).integers(0, 256, (41, 96, 96, 3), np.uint8)
    with gr.DatasetWriter("noise.zarr", None, None) as writer:
        images = {"a": frames, "b": frames}
        writer.add_episode(
            None, None, np.zeros(40), images=images, terminated=True, truncated=False
        )
    assert "images/a, images/b: these frames barely compress" in run("info noise.zarr").output
    run("copy noise.zarr small.zarr --frame-codec jpeg:50 --frame-codec images/b=h264")
    shown = run("info small.zarr").output
    assert "jpeg:50 (lossy)" in shown
    assert "h264:21 (lossy)" in shown
    assert "barely" not in shown
    run("record CartPole-v1 filmed.zarr --steps 3 --render --frame-codec delta")
    run("export filmed.zarr filmed.hdf5 --format robomimic")
    run("import filmed.hdf5 back.zarr --frame-codec jpeg")
    names = ("filmed.zarr", "back.zarr")
    assert [gr.open_dataset(x).columns["images/render"].codec for x in names] == [
        "delta",
        "jpeg:90",
    ]


def test_video_takes_one_id_or_key(run):
    dataset = gr.record_rollouts("CartPole-v1", "filmed.zarr", steps=40, render=True, seed=0)
    run(f"video filmed.zarr --episode {dataset[1].key} -o key.gif")
    run("video filmed.zarr --episode 1 -o id.gif")
    assert pathlib.Path("key.gif").read_bytes() == pathlib.Path("id.gif").read_bytes()
    assert "names 2" in run("video filmed.zarr --episode 0:2 -o two.gif", 2).output


def test_column_takes_a_list_and_a_name_with_a_comma(run):
    images = {name: np.zeros((2, 160, 160, 3), np.uint8) for name in ("a", "b", "c,d")}
    with gr.DatasetWriter("cameras.zarr", None, None, render_fps=10) as writer:
        writer.add_episode(None, None, [0], images=images, terminated=True, truncated=False)
    for column, width in [("images/a,images/b", 320), ("images/c,d", 160)]:
        run(f"video cameras.zarr --column {column} -o {width}.gif")
        with Image.open(f"{width}.gif") as video:
            assert video.width == width
