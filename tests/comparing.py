"""Exact comparison of nested values, of warnings, and of whole folders."""

import hashlib
import pathlib

import numpy as np
from gymnasium import spaces

import gym_recorders as gr


def assert_same(got, expected, where="value"):
    """Compares structure, dtypes and values."""
    if isinstance(expected, dict):
        assert isinstance(got, dict), where
        assert set(got) == set(expected), where
        for key in expected:
            assert_same(got[key], expected[key], f"{where}/{key}")
    elif isinstance(expected, tuple | list):
        assert isinstance(got, type(expected)), where
        assert len(got) == len(expected), where
        for index, pair in enumerate(zip(got, expected, strict=True)):
            assert_same(*pair, f"{where}/{index}")
    elif isinstance(expected, np.ndarray) and expected.dtype == object:
        assert got.dtype == object, where
        assert_same(list(got), list(expected), where)
    elif isinstance(expected, np.ndarray | np.generic):
        np.testing.assert_array_equal(got, expected, err_msg=where, strict=True)
    else:
        assert got == expected, where


def stacked(space, values):
    """Returns a list of a space's values as an episode has them."""
    if isinstance(space, spaces.Dict):
        return {key: stacked(inner, [v[key] for v in values]) for key, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(stacked(inner, [v[i] for v in values]) for i, inner in enumerate(space))
    if isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return np.array(values, space.dtype).reshape(len(values), *space.shape)
    objects = np.empty(len(values), object)
    for index, value in enumerate(values):
        objects[index] = value
    return objects


FIELDS = ["observations", "actions", "rewards", "terminations", "truncations", "images", "infos"]
FIELDS += ["extras", "seed", "interrupted", "missing_finals"]


def assert_same_episodes(got, expected):
    assert len(got) == len(expected) > 0
    for ours, theirs in zip(got, expected, strict=True):
        for field in FIELDS:
            assert_same(getattr(ours, field), getattr(theirs, field), f"{theirs.id}/{field}")


def recording_warnings(caught):
    """Returns the recorder's messages. The garbage collector may add others at any moment."""
    return [str(warning.message) for warning in caught if warning.category is gr.RecordingWarning]


def fingerprint(folder):
    """Returns the name and a hash of everything in a folder."""
    return {
        path: path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest()
        for path in pathlib.Path(folder).rglob("*")
    }
