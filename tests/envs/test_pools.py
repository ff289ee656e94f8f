"""Asynchronous pools, against a log of what each env returned."""

import collections

import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv

import gym_recorders as gr
from tests.comparing import assert_same
from tests.counters import NEXT_STEP, SAME_STEP

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:(gymnasium|envpool)")


class Log:
    """Each env's episodes as `(observations, actions, rewards)`, the ended ones first."""

    def __init__(self):
        self.ended, self.open, self.actions = collections.defaultdict(list), {}, {}

    def note(self, observations, infos, rewards=None, done=None):
        for row, env in enumerate(infos["env_id"].tolist()):
            if env not in self.open:
                self.open[env] = ([observations[row].copy()], [], [])
                continue
            was_reset = done[row] and "final_obs" in infos
            self.open[env][0].append(
                (infos["final_obs"] if was_reset else observations)[row].copy()
            )
            self.open[env][1].append(self.actions[env])
            self.open[env][2].append(rewards[row])
            if done[row]:
                self.ended[env].append(self.open.pop(env))
            if was_reset:
                self.open[env] = ([observations[row].copy()], [], [])

    def check(self, dataset):
        assert sum(map(len, self.ended.values())) > 4
        for env, still_open in {**dict.fromkeys(self.ended), **self.open}.items():
            expected = self.ended[env] + ([still_open] if still_open and still_open[1] else [])
            stored = dataset[dataset.episodes["env"] == env]
            for episode, (observations, actions, rewards) in zip(stored, expected, strict=True):
                assert_same(episode.observations, np.stack(observations))
                assert (episode.actions.tolist(), episode.rewards.tolist()) == (actions, rewards)
                assert episode.extras["sent"].tolist() == actions
                assert (episode.infos["env_id"][episode.infos["_env_id"]] == env).all()
                if not episode.interrupted:
                    assert episode.labels == {"ended_in": env}
                    statistics = episode.infos["episode"]
                    assert (statistics["l"][-1], statistics["r"][-1]) == (
                        len(actions),
                        sum(rewards),
                    )


def drive(pool, path, calls, steps, frames=False):
    log, rng, takes_ids = Log(), np.random.default_rng(0), not isinstance(pool, AtariVectorEnv)
    envs = gr.RecordEpisodeStatistics(pool)
    if frames:
        envs = gr.RecordImages(envs, path, sources={"newest": lambda batch, _: batch[:, -1]})
    with gr.RecordDataset(envs, path, infos=True) as envs:
        if calls == "async_reset":
            envs.async_reset()
            observations, *_, infos = envs.recv()
        else:
            observations, infos = envs.reset()
        log.note(observations, infos)
        for _ in range(steps):
            actions = rng.integers(pool.single_action_space.n, size=len(observations))
            log.actions.update(zip(infos["env_id"].tolist(), actions.tolist(), strict=True))
            arguments = (actions, infos["env_id"]) if takes_ids else (actions,)
            envs.annotate(sent=actions)
            if calls != "step":
                envs.send(*arguments)
            result = envs.step(*arguments) if calls == "step" else envs.recv()
            observations, rewards, terminated, truncated, infos = result
            log.note(observations, infos, rewards, terminated | truncated)
            envs.label(where=terminated | truncated, ended_in=infos["env_id"])
    dataset = gr.open_dataset(path)
    log.check(dataset)
    return dataset


@pytest.mark.parametrize("calls", ["step", "send"])
@pytest.mark.parametrize(("mode", "batch_size"), [(NEXT_STEP, 2), (SAME_STEP, 2), (NEXT_STEP, 5)])
def test_ale(path, calls, mode, batch_size):
    pool = AtariVectorEnv(
        "breakout", 5, batch_size=batch_size, autoreset_mode=mode, episodic_life=True
    )
    for episode in drive(pool, path, calls, 400 // batch_size, frames=True):
        assert_same(episode.images["newest"], episode.observations[:, -1])


@pytest.mark.parametrize("calls", ["step", "send", "async_reset"])
@pytest.mark.parametrize("batch_size", [3, 8])
@pytest.mark.heavy
def test_envpool(path, calls, batch_size):
    envpool = pytest.importorskip("envpool")
    pool = envpool.make_gymnasium("CartPole-v1", num_envs=8, batch_size=batch_size, seed=0)
    for episode in drive(pool, path, calls, 200):
        assert episode.infos["elapsed_step"].tolist() == list(range(len(episode) + 1))


@pytest.mark.heavy
def test_envpools_unclipped_rewards_with_several_batches_out(path):
    envpool = pytest.importorskip("envpool")
    pool = envpool.make_gymnasium("MsPacman-v5", num_envs=6, batch_size=2, reward_clip=True)
    with gr.RecordDataset(
        pool, path, rewards="infos/reward", infos=["reward"], env_indices=[1, 4]
    ) as envs:
        envs.async_reset()
        for _ in range(120):
            for ids in [envs.recv()[-1]["env_id"] for _ in range(3)]:
                envs.send(np.full(2, 3), ids)
    dataset = gr.open_dataset(path)
    assert [(episode.env, len(episode)) for episode in dataset] == [(1, 119), (4, 119)]
    for episode in dataset:
        assert episode.rewards.max() == 10
        assert episode.rewards.tolist() == episode.infos["reward"][1:].tolist()


def test_what_would_mix_results_is_refused(path):
    with gr.RecordDataset(AtariVectorEnv("breakout", 4, batch_size=2), path) as envs:
        envs.reset()
        with pytest.raises(ValueError, match="while none of its envs is at work"):
            envs.reset()
        envs.send(np.ones(2, int))
        with pytest.raises(ValueError, match="have not returned their last result"):
            envs.send(np.ones(2, int))
        envs.recv()
        for _ in range(5):
            envs.step(np.ones(2, int))
    assert gr.open_dataset(path).total_steps > 5


@pytest.mark.heavy
def test_annotations_follow_their_envs_and_bad_ids_are_refused(path):
    envpool = pytest.importorskip("envpool")
    pool = envpool.make_gymnasium("CartPole-v1", num_envs=4, batch_size=2)
    with gr.RecordDataset(pool, path) as envs:
        envs.async_reset()
        for _ in range(40):
            ids = envs.recv()[-1]["env_id"]
            with pytest.raises(ValueError, match="distinct envs"):
                envs.send(np.zeros(2, int), ids[[0, 0]])
            envs.annotate(who=ids)
            envs.send(np.zeros(2, int), ids[::-1].copy())
    dataset = gr.open_dataset(path)
    assert len(dataset) > 3
    assert all(set(episode.extras["who"]) == {episode.env} for episode in dataset)
