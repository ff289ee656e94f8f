"""Random use of the recorders and `DatasetWriter`, against what the sub-envs write down."""

import copy
import dataclasses
import functools
import itertools
import os
import shutil
import tempfile
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

import gym_recorders as gr
from gym_recorders.spaces.trees import map_leaves
from tests.comparing import assert_same, stacked
from tests.conftest import shrink_files
from tests.counters import DISABLED, MODES, SAME_STEP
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
    frames: list = dataclasses.field(default_factory=list)
    labels: dict = dataclasses.field(default_factory=dict)
    # Its place among the episodes that began in the recorded envs.
    number: int = 0
    is_discarded: bool = False
    missing_finals: tuple = ()


class Witness(gym.Env):
    """Returns random values, and writes down each episode that it goes through."""

    render_mode = "rgb_array"

    def __init__(self, index, spaces, ended, numbers):
        self.observation_space, self.action_space = copy.deepcopy(spaces)
        self.observation_space.seed(index)
        self.index, self.ended, self.numbers = index, ended, numbers
        self.open = self.stepped = None
        self.rng = np.random.default_rng(index)

    def observe(self):
        info = {"rare": int(self.rng.integers(9))} if self.rng.random() < 0.2 else {}
        self.frame = self.rng.integers(256, size=(2, 5, 3), dtype=np.uint8)
        self.open.frames.append(self.frame)
        self.open.observations.append(self.observation_space.sample())
        self.open.infos.append(info)
        return self.open.observations[-1], dict(info)

    def render(self):
        return self.frame

    def cut(self):
        if self.open and self.open.actions:
            self.ended.append(self.open)
        self.open = None

    def reset(self, *, seed=None, options=None):
        self.cut()
        self.open = Truth(self.index, seed, [], [], number=next(self.numbers))
        return self.observe()

    def step(self, action):
        episode = self.stepped = self.open
        episode.actions.append(copy.deepcopy(action))
        episode.rewards.append(self.rng.normal())
        observation, info = self.observe()
        flags = tuple(self.rng.random(2) < 0.12)
        if any(flags):
            episode.flags, episode.interrupted = flags, False
            self.cut()
        return observation, episode.rewards[-1], *flags, info


RULES = {
    "episode_trigger": lambda number: number % 3 != 1,
    "keep": lambda summary: summary["length"] % 3 != 2,
    "max_bytes": 10**12,
}
MASKS = st.lists(st.booleans(), min_size=4, max_size=4).map(np.array)


class Recorder(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.mkdtemp()
        self.patches = pytest.MonkeyPatch()
        self.patches.setattr(os, "fsync", lambda descriptor: None)
        shrink_files(self.patches, chunk_bytes=128)
        self.envs = None
        # What the closed writers have stored, and the episodes that have ended in the open one.
        self.stored, self.ended = [], []
        self.snapshots = []

    writers = st.fixed_dictionaries(
        {
            "count": st.integers(1, 4),
            "mode": st.sampled_from(MODES),
            "skip_first": st.booleans(),
            "rules": st.sets(st.sampled_from(list(RULES)), max_size=2),
            "buffer_bytes": st.sampled_from([1, 3000, 100_000, 2**28]),
            "compression": st.sampled_from(["zstd", "lz4", "gzip", None]),
            "flush_interval": st.sampled_from([0.05, 60]),
        }
    )

    @initialize(spaces=st.tuples(any_space, any_space), films=st.booleans(), writer=writers)
    def begin(self, spaces, films, writer):
        self.spaces, self.films = spaces, films
        spaces[1].seed(0)
        self.start(**writer)

    def start(self, count, mode, skip_first, rules, **options):
        self.recorded = list(range(skip_first and count > 1, count))
        self.mode, self.rules, self.done = mode, rules, np.zeros(count, bool)
        shared, apart = (self.ended, itertools.count()), ([], itertools.count())
        makers = [
            functools.partial(
                Witness, env, self.spaces, *(shared if env in self.recorded else apart)
            )
            for env in range(count)
        ]
        envs = SyncVectorEnv(makers, autoreset_mode=mode)
        self.witnesses = envs.envs
        options |= {name: RULES[name] for name in rules}
        self.envs = gr.RecordDataset(
            envs, self.folder, infos=True, env_indices=self.recorded, **options
        )
        if self.films:
            self.envs = gr.RecordImages(self.envs, self.folder)
        self.reset(7)

    @rule(steps=st.integers(1, 9))
    def step(self, steps):
        space, count = self.spaces[1], self.envs.num_envs
        for _ in range(steps):
            if self.mode is DISABLED and self.done.any():
                self.reset_some(self.done, None)
            for witness in self.witnesses:
                witness.stepped = None
            samples = [space.sample() for _ in range(count)]
            actions = concatenate(space, samples, create_empty_array(space, count))
            _, _, terminated, truncated, _ = self.envs.step(actions)
            self.done = terminated | truncated
            if self.mode is SAME_STEP and self.films:  # the env was reset before it rendered
                for env in np.flatnonzero(self.done):
                    self.witnesses[env].stepped.missing_finals = ("images",)

    @rule(seed=st.none() | st.integers(0, 2**63))
    def reset(self, seed):
        self.envs.reset(seed=seed)
        self.after_reset(np.ones_like(self.done))

    @rule(mask=MASKS, seed=st.none() | st.integers(0, 9))
    def reset_some(self, mask, seed):
        if (mask := mask[: self.envs.num_envs]).any():
            self.envs.reset(seed=seed, options={"reset_mask": mask})
            self.after_reset(mask)

    def after_reset(self, mask):
        self.done = self.done & ~mask
        for env in np.flatnonzero(mask):
            self.witnesses[env].stepped = None

    def latest(self, mask):
        return [w.stepped or w.open for w in itertools.compress(self.witnesses, mask)]

    @rule(mask=MASKS, name=st.sampled_from("ab"), value=st.integers(0, 99))
    def label(self, mask, name, value):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "label.. came too late")
            self.envs.label(where=mask[: self.envs.num_envs], **{name: value})
        for truth in self.latest(mask):
            truth.labels[name] = value

    @rule(env=st.integers(0, 3))
    def discard(self, env):
        mask = np.arange(self.envs.num_envs) == env
        self.envs.discard(where=mask)
        for truth in self.latest(mask):
            truth.is_discarded = True

    def kept(self, truths):
        """Returns those of the open writer's episodes that a reader gets."""
        if "episode_trigger" in self.rules:
            truths = [truth for truth in truths if RULES["episode_trigger"](truth.number)]
        if "keep" in self.rules:
            truths = [truth for truth in truths if RULES["keep"]({"length": len(truth.actions)})]
        return [truth for truth in truths if not truth.is_discarded]

    @rule()
    def flush_and_reopen(self):
        self.envs.flush()
        truths = copy.deepcopy(self.stored + self.kept(self.ended))
        self.check(gr.open_dataset(self.folder), truths)
        queues = self.rules - {"max_bytes"}
        witnesses = [] if queues else [self.witnesses[index] for index in self.recorded]
        still_open = [copy.deepcopy(w.open) for w in witnesses if w.open and w.open.actions]
        for truth in still_open:
            truth.infos[-1], truth.missing_finals = {}, ("observations", "images")
        truths += self.kept(still_open)
        dataset = gr.open_dataset(self.folder, unfinished=True, cache_bytes=2000)
        self.check(dataset, truths)
        self.snapshots.append((dataset.snapshot, truths))

    @rule(writer=writers, source=st.none() | st.sampled_from(["episodes", "steps", "rollouts"]))
    def append(self, writer, source):
        self.close()
        if source:
            with gr.DatasetWriter(
                self.folder, *self.spaces, buffer_bytes=writer["buffer_bytes"]
            ) as by:
                getattr(self, f"write_{source}")(by, writer["count"])
        self.start(**writer)

    def close(self):
        self.envs.close()
        for witness in self.witnesses:
            witness.cut()
        self.stored, self.ended = self.stored + self.kept(self.ended), []

    def advance(self, witness):
        if not witness.open:
            witness.reset()
        witness.step(self.spaces[1].sample())
        return witness.stepped

    def arguments(self, truth, states, steps):
        frames = np.array(truth.frames[states], np.uint8).reshape(-1, 2, 5, 3)
        return {
            "observations": stacked(self.spaces[0], truth.observations[states]),
            "actions": stacked(self.spaces[1], truth.actions[steps]),
            "rewards": truth.rewards[steps],
            "infos": truth.infos[states],
            "images": {"render": frames} if self.films else None,
        }

    def write_episodes(self, writer, count, steps_ahead=0):
        witness = Witness(0, self.spaces, self.stored, itertools.count())
        for seed in range(count):
            witness.reset(seed=seed or None)
            while witness.open:
                truth = self.advance(witness)
            ahead, truth.labels = min(steps_ahead, len(truth.actions)), {"a": seed}
            if ahead:
                writer.add_steps(**self.arguments(truth, slice(ahead), slice(ahead)))
            writer.add_episode(
                **self.arguments(truth, slice(ahead, None), slice(ahead, None)),
                terminated=truth.flags[0],
                truncated=truth.flags[1],
                seed=truth.seed,
                labels=truth.labels,
            )

    def write_steps(self, writer, count):
        self.write_episodes(writer, count, steps_ahead=3)

    def write_rollouts(self, writer, count):
        ended, numbers = [], itertools.count()
        witnesses = [Witness(env, self.spaces, ended, numbers) for env in range(count)]

        def batch(space, rows, value):
            flat = stacked(space, [value(truth, at) for row in rows for truth, at in row])
            return map_leaves(lambda x: x.reshape(len(rows), count, *x.shape[1:]), flat)

        for length in (1, 7, 4):
            rows = [
                [(truth, len(truth.actions) - 1) for truth in map(self.advance, witnesses)]
                for _ in range(length)
            ]
            flags = np.array(
                [
                    [
                        np.array(t.flags) & (not t.interrupted and at == len(t.actions) - 1)
                        for t, at in row
                    ]
                    for row in rows
                ]
            )
            frames = np.array([[truth.frames[at] for truth, at in row] for row in rows])
            writer.add_rollout(
                batch(self.spaces[0], rows, lambda truth, at: truth.observations[at]),
                batch(self.spaces[1], rows, lambda truth, at: truth.actions[at]),
                [[truth.rewards[at] for truth, at in row] for row in rows],
                flags[..., 0],
                flags[..., 1],
                next_observations=batch(self.spaces[0], rows, lambda t, at: t.observations[at + 1]),
                images={"render": frames} if self.films else None,
            )
        for witness in witnesses:
            witness.cut()
        for truth in ended:
            truth.infos, truth.missing_finals = [{}] * len(truth.infos), ("images",)
        self.stored += ended

    def check(self, dataset, truths):
        assert len(dataset) == len(truths)
        assert dataset.episodes["return"].tolist() == [np.cumsum(t.rewards)[-1] for t in truths]
        for episode, truth in zip(dataset, truths, strict=True):
            assert (episode.env, episode.seed) == (truth.env, truth.seed)
            assert (episode.interrupted, episode.labels) == (truth.interrupted, truth.labels)
            observations, frames = (
                [*values[:-1], values[-2]] if kind in truth.missing_finals else values
                for kind, values in [("observations", truth.observations), ("images", truth.frames)]
            )
            assert_same(episode.observations, stacked(self.spaces[0], observations))
            assert_same(episode.images, {"render": np.stack(frames)} if self.films else {})
            lacks_frame = self.films and "images" in truth.missing_finals
            assert ("images/render" in episode.missing_finals) == lacks_frame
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
                self.check(gr.open_dataset(self.folder), self.stored)
                for snapshot, truths in self.snapshots[-2:]:
                    self.check(gr.open_dataset(self.folder, snapshot=snapshot), truths)
        finally:
            self.patches.undo()
            shutil.rmtree(self.folder)


TestRecorder = Recorder.TestCase
TestRecorder.settings = settings(max_examples=40, stateful_step_count=16)
