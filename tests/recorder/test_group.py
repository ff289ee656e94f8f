"""Several wrappers around one env."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers.vector import TransformReward

import gym_recorders as gr
from tests.comparing import fingerprint
from tests.counters import MODES, Counter, assert_counts, counters, frame_of, play, record_counters


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("order", list(itertools.permutations("sdi")), ids="".join)
def test_any_order(tmp_path, order, mode, shared):
    paths = {"d": tmp_path / "d", "i": tmp_path / ("d" if shared else "i")}
    envs = counters(mode=mode)
    for kind in order:
        if kind == "s":
            envs = statistics = gr.RecordEpisodeStatistics(envs)
        else:
            envs = {"d": gr.RecordDataset, "i": gr.RecordImages}[kind](envs, paths[kind])
    play(envs, 5)
    envs.reset(options={"reset_mask": np.array([False, True, True])})
    play(envs, 5, reset=False)
    play(envs, 5)
    envs.close()

    dataset, filmed = gr.open_dataset(paths["d"]), gr.open_dataset(paths["i"])
    assert len(dataset.metadata) == 1
    table = dataset.episodes
    assert table["length"][~table["interrupted"]].tolist() == list(statistics.length_queue)
    for episode, film in zip(dataset, filmed, strict=True):
        assert_counts(episode)
        np.testing.assert_array_equal(
            film.images["render"][:-1], [frame_of(s) for s in episode.observations["state"][:-1]]
        )


def test_rewards_are_those_that_the_innermost_sees(path):
    envs = TransformReward(gr.RecordImages(counters(), path), lambda rewards: -rewards)
    with gr.RecordDataset(envs, str(path) + "/") as envs:
        play(envs, 6)
    for episode in gr.open_dataset(path):
        assert_counts(episode)


def test_options_are_shared(path):
    envs = gr.RecordDataset(counters(), path, env_indices=[1], compression="gzip")
    with gr.RecordImages(envs, path, part="named", compression="gzip") as envs:
        play(envs, 3)
    (episode,) = gr.open_dataset(path)
    assert (episode.part, episode.env) == ("named", 1)
    assert {entry.name for entry in (path / "parts").iterdir()} == {"named", "zarr.json"}


def test_conflicts(path):
    envs = gr.RecordImages(gr.RecordDataset(counters(), path, compression="gzip"), path)
    other = {"sources": {"other": "render"}}
    with pytest.raises(ValueError, match="conflict in compression: 'gzip' and None"):
        gr.RecordImages(envs, path, compression=None, **other)
    with pytest.raises(ValueError, match="both write images/render"):
        gr.RecordImages(envs, path)
    with pytest.raises(ValueError, match="both write observations"):
        gr.RecordDataset(envs, path)
    with pytest.raises(ValueError, match="disagree on num_envs or autoreset_mode"):
        gr.RecordImages(envs, path, autoreset_mode="Disabled", **other)
    play(envs, 2)
    with pytest.raises(ValueError, match="has begun"):
        gr.RecordImages(envs, path, **other)
    envs.close()
    assert_counts(gr.open_dataset(path)[0])


def test_step_counts_that_disagree(path):
    class Twice(gym.Wrapper):
        def step(self, action):
            self.env.step(action)
            return self.env.step(action)

    inner = gr.RecordDataset(Counter(length=9), path)
    with gr.RecordImages(Twice(inner), path) as env:
        env.reset()
        for stepped in (inner, env):
            with pytest.raises(RuntimeError, match=r"step counts .* disagree"):
                stepped.step(0)
    assert len(gr.open_dataset(path)) == 0


@pytest.mark.filterwarnings("ignore:RecordDataset and RecordImages both store")
def test_other_images_than_the_dataset_has(path):
    record_counters(path, 3)
    before = fingerprint(path)
    for sources in ({"side": "render"}, {"pixels": "observations/pixels"}):
        with pytest.raises(gr.DatasetError, match="its images are 'render'"):
            gr.RecordImages(gr.RecordDataset(counters(), path), path, sources=sources)
    # A render's shape, and that no more recorders come, are known at the first reset.
    smaller = gr.RecordImages(gr.RecordDataset(counters(), path), path, downscale=2)
    for envs in (smaller, gr.RecordDataset(counters(), path)):
        with envs, pytest.raises(gr.DatasetError, match=r"its images are 'render' .*\(40, 48, 3\)"):
            envs.reset()
    assert fingerprint(path) == before


def test_recorders_inside_the_workers_of_an_async_env(path):
    def make(index):
        return lambda: gr.RecordDataset(Counter(index), path, part=f"env{index}")

    envs = gym.vector.AsyncVectorEnv([make(0), make(1)])
    play(envs, 7)
    envs.close()
    dataset = gr.open_dataset(path)
    assert dataset.episodes["part"].tolist() == ["env0"] * 3 + ["env1"] * 2
    for episode in dataset:
        assert_counts(episode)
