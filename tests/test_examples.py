"""Runs each example as a user would, and checks what it claims."""

import ctypes.util
import importlib.util
import os
import pathlib
import re
import runpy
import socket
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import gym_recorders as gr

EXAMPLES = pathlib.Path(__file__).parent.parent / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def run(name, needs=None, launcher=()):
        if needs and importlib.util.find_spec(needs) is None:
            pytest.skip(f"{needs} is not installed")
        result = subprocess.run(
            [sys.executable, *launcher, EXAMPLES / name],
            capture_output=True,
            text=True,
            timeout=400,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


def last_mean_return(output):
    return float(re.findall(r"Mean return: (\d+\.\d+)", output)[-1])


def test_quickstart(run):
    assert "Replayed without a difference" in run("quickstart.py")
    strip = np.asarray(Image.open("quickstart.png"))
    assert strip.shape == (210, 8 * 160, 3)
    assert (strip[:, :160] == gr.open_dataset("quickstart.zarr")[0].images["render"][0]).all()


@pytest.mark.heavy
def test_nethack_subset(run):
    assert "@" in run("nethack_subset.py", "nle")
    assert set(gr.open_dataset("nethack.zarr").observation_space) == {
        "tty_chars",
        "tty_colors",
        "tty_cursor",
    }


@pytest.mark.heavy
def test_mujoco_camera(run, monkeypatch):
    if sys.platform == "linux" and "MUJOCO_GL" not in os.environ:
        if not ctypes.util.find_library("OSMesa"):
            pytest.skip("rendering without a screen needs libosmesa6")
        monkeypatch.setenv("MUJOCO_GL", "osmesa")
    run("mujoco_camera.py", "mujoco")
    camera = gr.open_dataset("hopper.zarr")[0].images["camera"]
    assert (camera["rgb"].dtype, camera["rgb"].shape[1:]) == (np.uint8, (128, 128, 3))
    assert (camera["depth"].dtype, camera["depth"].shape[1:]) == (np.float32, (128, 128))
    assert all((frames[0] != frames[-1]).any() for frames in camera.values())


@pytest.mark.heavy
@pytest.mark.learns
def test_behaviour_cloning(run):
    assert last_mean_return(run("behaviour_cloning.py", "torch")) > 0.9
    assert Image.open("loss.png").size > (300, 300)


@pytest.mark.heavy
@pytest.mark.learns
def test_dagger(run):
    assert last_mean_return(run("dagger.py", "torch")) > 400
    assert list(gr.open_dataset("dagger.zarr").metadata.values()) == [
        {"round": n} for n in range(4)
    ]


@pytest.mark.heavy
@pytest.mark.learns
def test_sb3_ppo(run):
    output = run("sb3_ppo.py", "stable_baselines3")
    dataset = gr.open_dataset("ppo.zarr")
    assert f"Replayed {len(dataset)} of {len(dataset)} episodes. Difference: None" in output
    assert (list(dataset.observation_space), dataset.total_steps) == (["obs"], 4096)
    for index in range(4):
        env = dataset.recover_environment()
        for episode in dataset[dataset.episodes["env"] == index]:
            states = [env.reset(seed=episode.seed)[0], *(env.step(a)[0] for a in episode.actions)]
            np.testing.assert_array_equal(episode.observations["obs"], [s["obs"] for s in states])


@pytest.mark.heavy
@pytest.mark.learns
def test_cleanrl_ppo(run):
    output = run("cleanrl_ppo.py", "tensorboard")
    assert last_mean_return(output) > 100
    dataset, ended = gr.open_dataset("ppo.zarr"), int(re.search(r"of (\d+) episodes", output)[1])
    assert len(dataset) - ended // 50 in (1, 2)
    for episode in dataset:
        assert (episode.rewards == 1).all()
        assert episode.images["render"].shape == (len(episode) + 1, 200, 300, 3)
        assert ("iteration" in episode.labels) != episode.interrupted
    events = importlib.import_module("tensorboard.backend.event_processing.event_accumulator")
    assert (
        len(events.EventAccumulator("runs/ppo").Reload().Scalars("charts/episodic_return")) == ended
    )


@pytest.mark.heavy
def test_pusht_demonstrations(tmp_path, monkeypatch):
    pytest.importorskip("gym_pusht")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    pygame, pymunk = map(importlib.import_module, ["pygame", "pymunk"])
    # Push-T's reward sums over a set of shapes, so its last bits depend on their addresses.
    shapes_of = pymunk.Body.shapes.fget
    in_order = property(lambda body: sorted(shapes_of(body), key=pymunk.Poly.get_vertices))
    monkeypatch.setattr(pymunk.Body, "shapes", in_order)

    def take(x, steps, key):
        moves = [(pygame.MOUSEMOTION, {"pos": (x, 200 + step)}) for step in range(1, steps)]
        click = (pygame.MOUSEBUTTONDOWN, {"pos": (x, 200)})
        return [moves[0], click, *moves, (pygame.KEYDOWN, {"key": key})]

    too_early = [(pygame.KEYDOWN, {"key": pygame.K_k})]
    takes = [(100, 3, pygame.K_k), (200, 2, pygame.K_r), (300, 4, pygame.K_k), (400, 2, pygame.K_q)]
    script = iter(too_early + [event for of_take in takes for event in take(*of_take)])
    monkeypatch.setattr(pygame.event, "get", lambda: [pygame.event.Event(*next(script))])
    runpy.run_path(EXAMPLES / "pusht_demonstrations.py")
    first, second = dataset = gr.open_dataset("pusht.zarr")
    assert first.actions.tolist() == [[100, 200], [100, 201], [100, 202]]
    assert second.actions[:, 0].tolist() == [300] * 4
    assert [task.split()[0] for task in dataset.labels["task"]] == ["push", "turn"]
    assert (dataset.names["actions"], dataset.deleted_keys) == (["x", "y"], [])
    assert gr.replay_dataset(dataset, progress=False).episodes == 2


@pytest.mark.heavy
def test_jax_rollouts(run):
    run("jax_rollouts.py", "gymnax")
    dataset = gr.open_dataset("jax.zarr")
    assert dataset.total_steps == 4 * 128 * 256
    for episode in dataset[dataset.episodes["terminated"]][::50]:
        has_fallen = (abs(episode.observations[:, [0, 2]]) > [2.4, 12 * np.pi / 180]).any(axis=1)
        assert has_fallen.tolist() == [False] * len(episode) + [True]


def test_dask_rollouts(run):
    assert "6 parts" in run("dask_rollouts.py", "distributed")
    assert sorted(episode.seed for episode in gr.open_dataset("rollouts.zarr")) == list(range(24))


@pytest.mark.heavy
def test_torchrun_ranks(run, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    output = run(
        "torchrun_ranks.py",
        "torch",
        ["-m", "torch.distributed.run", "--nproc-per-node=2", *address],
    )
    assert "Ranks saw [1600, 1600] steps, 3200 distinct of 3200" in output
    assert sorted(of["rank"] for of in gr.open_dataset("ranks.zarr").metadata.values()) == [0, 1]


@pytest.mark.heavy
@pytest.mark.learns
def test_td3_bc(run):
    data, policy = map(float, re.findall(r"-\d+", run("td3_bc.py", "torch")))
    assert policy > max(data + 100, -250)


@pytest.mark.heavy
@pytest.mark.parametrize("storage", ["SQLITE3", "MCAP"])
def test_ros_bag(tmp_path, storage):
    from rosbags import rosbag2, typesys

    store, plugin = (
        typesys.get_typestore(typesys.Stores.ROS2_HUMBLE),
        rosbag2.StoragePlugin[storage],
    )

    def write(bag, topic, kind, messages):
        connection = bag.add_connection(topic, kind, typestore=store)
        for milliseconds, fields in messages:
            stamp = store.types["builtin_interfaces/msg/Time"](0, milliseconds * 10**6)
            message = store.types[kind](store.types["std_msgs/msg/Header"](stamp, ""), *fields)
            bag.write(connection, (milliseconds + 9) * 10**6, store.serialize_cdr(message, kind))

    def joints(time):
        order = 1 if time % 20 else -1  # ROS promises no order
        return ["a", "b"][::order], np.float64([time, -time][::order]), np.zeros(0), np.zeros(0)

    def frame(time):
        return 2, 2, "bgr8", 0, 8, np.uint8([0, 0, time, 0, 0, time, 7, 7] * 2)

    with rosbag2.Writer(tmp_path / "bag", version=9, storage_plugin=plugin) as bag:
        states = [(time, joints(time)) for time in range(10, 130, 10)]
        write(bag, "/joint_states", "sensor_msgs/msg/JointState", states)
        frames = [(time, frame(time)) for time in range(0, 150, 33)]
        write(bag, "/camera/image_raw", "sensor_msgs/msg/Image", frames)
    runpy.run_path(EXAMPLES / "ros_bag.py")["convert"](tmp_path / "bag", tmp_path / "takes.zarr")
    (take,) = gr.open_dataset(tmp_path / "takes.zarr")
    np.testing.assert_allclose(take.observations, [[33, -33], [66, -66], [99, -99]])
    np.testing.assert_array_equal(take.actions, take.observations[1:])
    assert take.images["front"][:, 1, 1].tolist() == [[33, 0, 0], [66, 0, 0], [99, 0, 0]]


@pytest.mark.heavy
@pytest.mark.learns
def test_dqn_is_killed_resumes_and_learns(run):
    command = [sys.executable, EXAMPLES / "dqn.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as first:
        assert any(line.startswith("Step 4000") for line in first.stdout)
        first.kill()
    output = run("dqn.py")
    assert int(re.match(r"Beginning at step 4000 with (\d+)", output)[1]) > 3700
    assert max(map(float, re.findall(r"Mean return: (\S+)", output))) > 150
