"""These tests run other tools in environments of their own, which `.ci/peers` makes."""

import os
import pathlib
import subprocess

import numpy as np
import pytest

from tests.interop.recordings import plain_episodes

collect_ignore = ["tools"]
_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "NO_GCE_CHECK": "true"}


class Peer:
    """Runs `tools/with_<name>.py`. Episodes travel as `.npz`, named `<episode>/<column>`."""

    def __init__(self, name, folder):
        self._python = pathlib.Path(os.environ["GYM_RECORDERS_PEERS"], name, "bin", "python")
        self._script = pathlib.Path(__file__).parent / "tools" / f"with_{name}.py"
        self._folder = folder
        self._file = folder / "episodes.npz"

    def write(self, path, *options):
        episodes = plain_episodes([6, 5, 9, 4])
        arrays = {f"{i}/{name}": x for i, found in enumerate(episodes) for name, x in found.items()}
        np.savez(self._file, **arrays)
        self._run("write", path, *options)
        return episodes

    def load(self, path, verb="load"):
        self._run(verb, path)
        episodes = {}
        with np.load(self._file) as arrays:
            for key, values in arrays.items():
                index, name = key.split("/", 1)
                episodes.setdefault(int(index), {})[name] = values
        return [episodes[index] for index in range(len(episodes))]

    def _run(self, verb, path, *options):
        self.python(self._script, verb, path, self._file, *options)

    def python(self, *arguments):
        environment = os.environ | _OFFLINE | {"HF_HOME": str(self._folder / "cache")}
        subprocess.run([self._python, *arguments], check=True, env=environment)


@pytest.fixture
def peer(request, tmp_path):
    if "GYM_RECORDERS_PEERS" not in os.environ:
        pytest.skip("needs the other tool's environment: run .ci/peers")
    return Peer(request.path.stem.removeprefix("test_"), tmp_path)
