"""Random use of a recorder, against lists that the sub-envs keep themselves."""

import copy
import dataclasses
import functools
import shutil
import tempfile

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

import gym_recorders as gr
from tests.comparing import assert_same, stacked
from tests.conftest import shrink_files
from tests.counters import DISABLED, MODES
from tests.strategies import any_space


@dataclasses.dataclass
class Truth:
    env: int
    seed: int | None
    observations: list
    infos: list
    actions: list = dataclasses.field(default_factory=list)
    rewards: list = dataclasses.field(default_factory=list)
    flags: tuple = (False, True)
    interrupted: bool = True


class Witness(gym.Env):
    """Returns random values, and writes down each episode that it goes through."""

    def __init__(self, index, spaces, ended):
        self.observation_space, self.action_space = copy.deepcopy(spaces)
        self.observation_space.seed(index)
        self.index, self.ended, self.open = index, ended, None
        self.rng = np.random.default_rng(index)

    def observe(self):
        info = {"rare": int(self.rng.integers(9))} if self.rng.random() < 0.2 else {}
        self.open.observations.append(self.observation_space.sample())
        self.open.infos.append(info)
        return self.open.observations[-1], dict(info)

    def cut(self):
        if self.open and self.open.actions:
            self.ended.append(self.open)
        self.open = None

    def reset(self, *, seed=None, options=None):
        self.cut()
        self.open = Truth(self.index, seed, [], [])
        return self.observe()

    def step(self, action):
        episode = self.open
        episode.actions.append(copy.deepcopy(action))
        episode.rewards.append(self.rng.normal())
        observation, info = self.observe()
        flags = tuple(self.rng.random(2) < 0.12)
        if any(flags):
            episode.flags, episode.interrupted = flags, False
            self.cut()
        return observation, episode.rewards[-1], *flags, info


class Recorder(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.mkdtemp()
        self.patches = pytest.MonkeyPatch()
        shrink_files(self.patches, chunk_bytes=128)
        self.envs = None
        self.truths = []
        self.snapshots = []

    writers = st.fixed_dictionaries(
        {
            "count": st.integers(1, 4),
            "mode": st.sampled_from(MODES),
            "skip_first": st.booleans(),
            "buffer_bytes": st.sampled_from([1, 3000, 100_000, 2**28]),
            "compression": st.sampled_from(["zstd", "lz4", "gzip", None]),
            "flush_interval": st.sampled_from([0.05, 60]),
        }
    )

    @initialize(spaces=st.tuples(any_space, any_space), writer=writers)
    def begin(self, spaces, writer):
        self.spaces = spaces
        spaces[1].seed(0)
        self.start(**writer)

    def start(self, count, mode, skip_first, **options):
        self.recorded = list(range(skip_first and count > 1, count))
        sinks = [self.truths if index in self.recorded else [] for index in range(count)]
        makers = [functools.partial(Witness, i, self.spaces, sinks[i]) for i in range(count)]
        envs = SyncVectorEnv(makers, autoreset_mode=mode)
        self.mode = mode
        self.envs = gr.RecordDataset(
            envs, self.folder, infos=True, env_indices=self.recorded, **options
        )
        self.envs.reset(seed=7)

    @rule(steps=st.integers(1, 9))
    def step(self, steps):
        space, count = self.spaces[1], self.envs.num_envs
        for _ in range(steps):
            samples = [space.sample() for _ in range(count)]
            actions = concatenate(space, samples, create_empty_array(space, count))
            _, _, terminated, truncated, _ = self.envs.step(actions)
            if self.mode is DISABLED and (terminated | truncated).any():
                self.envs.reset(options={"reset_mask": terminated | truncated})

    @rule(seed=st.none() | st.integers(0, 2**63))
    def reset(self, seed):
        self.envs.reset(seed=seed)

    @rule(bits=st.lists(st.booleans(), min_size=4, max_size=4), seed=st.none() | st.integers(0, 9))
    def reset_some(self, bits, seed):
        mask = np.array(bits[: self.envs.num_envs])
        if mask.any():
            self.envs.reset(seed=seed, options={"reset_mask": mask})

    @rule()
    def flush_and_reopen(self):
        self.envs.flush()
        self.check(gr.open_dataset(self.folder), self.truths)
        witnesses = [self.envs.unwrapped.envs[index] for index in self.recorded]
        still_open = [copy.deepcopy(w.open) for w in witnesses if w.open and w.open.actions]
        for truth in still_open:
            truth.observations[-1], truth.infos[-1] = truth.observations[-2], {}
        dataset = gr.open_dataset(self.folder, unfinished=True, cache_bytes=2000)
        self.check(dataset, self.truths + still_open)
        self.snapshots.append((dataset.snapshot, self.truths + still_open))

    @rule(writer=writers)
    def append(self, writer):
        self.close()
        self.start(**writer)

    def close(self):
        self.envs.close()
        for witness in self.envs.unwrapped.envs:
            witness.cut()

    def check(self, dataset, truths):
        assert len(dataset) == len(truths)
        assert dataset.episodes["return"].tolist() == [np.cumsum(t.rewards)[-1] for t in truths]
        for episode, truth in zip(dataset, truths, strict=True):
            assert (episode.env, episode.seed) == (truth.env, truth.seed)
            assert episode.interrupted == truth.interrupted
            assert_same(episode.observations, stacked(self.spaces[0], truth.observations))
            assert_same(episode.actions, stacked(self.spaces[1], truth.actions))
            assert episode.rewards.tolist() == truth.rewards
            assert (episode.terminations[-1], episode.truncations[-1]) == truth.flags
            rare = (
                zip(episode.infos["rare"], episode.infos["_rare"], strict=True)
                if episode.infos
                else ()
            )
            infos = [{"rare": value} if present else {} for value, present in rare]
            assert (infos or [{}] * len(truth.infos)) == truth.infos

    def teardown(self):
        try:
            if self.envs is not None:
                self.close()
                self.check(gr.open_dataset(self.folder), self.truths)
                for snapshot, truths in self.snapshots[-2:]:
                    self.check(gr.open_dataset(self.folder, snapshot=snapshot), truths)
        finally:
            self.patches.undo()
            shutil.rmtree(self.folder)


TestRecorder = Recorder.TestCase
TestRecorder.settings = settings(max_examples=60, stateful_step_count=12)
