"""Random use of a recorder around ALE's asynchronous pool, against a log of its results."""

import dataclasses
import itertools
import shutil
import tempfile

import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

import gym_recorders as gr
from tests.counters import NEXT_STEP, SAME_STEP

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:gymnasium")
ENVS, BATCH = 3, 2


@dataclasses.dataclass
class Truth:
    number: int
    observations: list
    actions: list = dataclasses.field(default_factory=list)
    labels: dict = dataclasses.field(default_factory=dict)
    is_over: bool = False
    is_discarded: bool = False


class Pool(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.envs = tempfile.mkdtemp(), None
        self.rng, self.numbers = np.random.default_rng(0), itertools.count()
        self.episodes, self.sent = {env: [] for env in range(ENVS)}, {}

    @initialize(
        mode=st.sampled_from([NEXT_STEP, SAME_STEP]), every=st.integers(1, 2), small=st.booleans()
    )
    def begin(self, mode, every, small):
        self.every = every
        options = {"img_height": 16, "img_width": 16, "max_num_frames_per_episode": 50}
        pool = AtariVectorEnv(
            "breakout", ENVS, batch_size=BATCH, autoreset_mode=mode, noop_max=1, **options
        )
        trigger = None if every == 1 else lambda number: number % every == 0
        self.envs = gr.RecordDataset(
            pool, self.folder, episode_trigger=trigger, buffer_bytes=1 if small else 2**28
        )
        observations, infos = self.envs.reset()
        self.note(observations, np.zeros(BATCH, bool), infos)

    def note(self, observations, done, infos):
        self.ids, self.latest = infos["env_id"].tolist(), [None] * BATCH
        for row in np.argsort(self.ids):
            own = self.episodes[self.ids[row]]
            begins = not own or own[-1].is_over
            if not begins:
                begins = done[row] and "final_obs" in infos
                own[-1].observations.append((infos["final_obs"] if begins else observations)[row])
                own[-1].actions.append(self.sent[self.ids[row]])
                own[-1].is_over, self.latest[row] = done[row], own[-1]
            if begins:
                own.append(Truth(next(self.numbers), [observations[row]]))
                self.latest[row] = self.latest[row] or own[-1]

    @rule(steps=st.integers(1, 9), in_halves=st.booleans())
    def step(self, steps, in_halves):
        for _ in range(steps):
            actions = self.rng.integers(4, size=BATCH)
            self.sent |= zip(self.ids, actions.tolist(), strict=True)
            if in_halves:
                self.envs.send(actions)
            result = self.envs.recv() if in_halves else self.envs.step(actions)
            self.note(result[0], result[2] | result[3], result[4])

    @rule(row=st.integers(0, BATCH - 1), value=st.integers(0, 99))
    def label(self, row, value):
        self.envs.label(where=[row], value=value)
        self.latest[row].labels["value"] = value

    @rule(row=st.integers(0, BATCH - 1))
    def discard(self, row):
        self.envs.discard(where=[row])
        self.latest[row].is_discarded = True

    @rule()
    def flush(self):
        self.envs.flush()
        self.check(lambda truth: truth.is_over)

    def check(self, is_stored):
        dataset = gr.open_dataset(self.folder)
        for env, truths in self.episodes.items():
            chosen = [t for t in truths if t.number % self.every == 0 and not t.is_discarded]
            stored = dataset[dataset.episodes["env"] == env]
            for episode, truth in zip(stored, filter(is_stored, chosen), strict=True):
                np.testing.assert_array_equal(episode.observations, truth.observations)
                assert (episode.actions.tolist(), episode.labels) == (truth.actions, truth.labels)
                assert episode.interrupted != truth.is_over

    def teardown(self):
        try:
            if self.envs is not None:
                self.envs.close()
                self.check(lambda truth: truth.actions)
        finally:
            shutil.rmtree(self.folder)


TestPool = Pool.TestCase
TestPool.settings = settings(max_examples=8, stateful_step_count=30)
