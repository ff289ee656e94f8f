"""A camera that films a moving square before a textured wall, with depth beside it."""

import gymnasium as gym
import numpy as np

import gym_recorders as gr

CODECS = ["delta", "jpeg", "h264"]
# Odd, as video codecs want even sizes.
HEIGHT, WIDTH = 45, 67
_ROWS, _COLUMNS = np.mgrid[:HEIGHT, :WIDTH]
_WALL = 110 + 50 * np.sin(_ROWS / 3) * np.cos(_COLUMNS / 4) + 9 * np.sin(_ROWS * _COLUMNS / 90)


def view_of(time):
    grey = _WALL.copy()
    grey[time % 31 :][:14, time * 5 % 53 :][:, :14] = 230
    return {
        "rgb": (grey[..., None] + [20, 0, -20]).astype(np.uint8),
        "grey": grey.astype(np.uint8),
        "depth": np.float32(grey / 7),
        "time": np.int64(time),
    }


class Camera(gym.Env):
    action_space = gym.spaces.Discrete(2)
    observation_space = gym.spaces.Dict(
        rgb=gym.spaces.Box(0, 255, (HEIGHT, WIDTH, 3), np.uint8),
        grey=gym.spaces.Box(0, 255, (HEIGHT, WIDTH), np.uint8),
        depth=gym.spaces.Box(0, 99, (HEIGHT, WIDTH), np.float32),
        time=gym.spaces.Discrete(10**6),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.left = map(int, self.np_random.integers([0, 3], [1000, 20]))
        return view_of(self.time), {}

    def step(self, action):
        self.time, self.left = self.time + 1, self.left - 1
        return view_of(self.time), 1.0, self.left == 0, False, {}


def cameras(count=3, **options):
    return gym.vector.SyncVectorEnv([Camera] * count, **options)


def film(envs, steps):
    for _ in range(steps):
        envs.step(np.zeros(envs.num_envs, int))


def record_cameras(path, codec, steps=50, **options):
    with gr.RecordDataset(cameras(), path, frame_codec=codec, **options) as envs:
        envs.reset(seed=0)
        film(envs, steps)
    return gr.open_dataset(path, storage_options=options.get("storage_options"))


def assert_filmed(observations, lossy=()):
    """Each frame is that of its time: exactly, or far nearer to it than to its neighbours."""
    for index, time in enumerate(observations["time"].tolist()):
        for key in ("rgb", "grey", "depth"):
            frame = observations[key][index]
            errors = [np.abs(frame - np.float32(view_of(time + d)[key])) for d in (0, -1, 1)]
            if key in lossy:
                assert errors[0].mean() < 5
                assert (errors[0] > 40).sum() * 5 < min((e > 40).sum() for e in errors[1:])
            else:
                assert not errors[0].any(), (key, index)
