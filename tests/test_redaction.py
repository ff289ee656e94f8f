"""Nothing private leaves unasked."""

import contextlib

import gymnasium as gym
import h5py
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

import gym_recorders as gr
from gym_recorders import redaction
from gym_recorders.interop import export_dataset, import_dataset

SECRET = "DUMMY-12345-SECRET"


@pytest.mark.parametrize(
    "name",
    [
        "api_key",
        "apiKey",
        "WANDB_API_KEY",
        "hf_token",
        "token",
        "db.password",
        "client-secret",
        "key",
    ],
)
def test_a_name_like_a_secrets(name):
    found = []
    assert redaction.without_secrets({"run": [{name: SECRET}]}, found) == {"run": [{}]}
    assert found == [("run", 0, name)]


def test_what_is_no_secret_stays():
    plain = {"obs_key": "robot0_eef_pos", "max_tokens": 9, "pad_token": "<pad>", "monkey": SECRET}
    plain |= {"secret_room": "cellar", "password": None, "url": "https://host:80/a@b", "token": 3}
    assert redaction.without_secrets(plain | {"db": "postgres://me:pw@host"}, []) == plain


def test_secrets_inside_text_and_lists():
    given = {"argv": ["--lr=1", "--api-key=x"], "urls": ["db://me:pw@host", "http://h/?token=x"]}
    assert redaction.without_secrets(given, []) == {"argv": ["--lr=1"], "urls": []}


def test_an_import_leaves_out_an_episodes_secret_attribute(path, tmp_path):
    export_dataset(gr.record_rollouts("CartPole-v1", path, steps=5), tmp_path / "a.h5", "robomimic")
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        file["data/demo_0"].attrs["api_key"] = SECRET
    notes = import_dataset(tmp_path / "a.h5", tmp_path / "back", compression=None).notes
    assert not holds(tmp_path / "back", SECRET)
    assert any("api_key" in note for note in notes)


def record(path, **metadata):
    spec = gym.envs.registration.EnvSpec("Remote-v0", lambda api_key: CartPoleEnv())
    with gr.RecordDataset(gym.make(spec, api_key=SECRET), path, metadata=metadata) as env:
        env.reset(seed=0), env.step(0)
    return gr.open_dataset(path)


def holds(folder, text):
    return any(text.encode() in file.read_bytes() for file in folder.rglob("*") if file.is_file())


def share(view, folder):
    """Returns the notes of its exports."""
    folder.mkdir()
    gr.save_dataset(view, folder / "copy")
    gr.save_report(view, folder / "report.html")
    formats = ["minari", "robomimic", "rlds", "diffusion-policy", "d4rl"]
    exports = [export_dataset(view, folder / f"{format}-v0", format) for format in formats]
    return [x.notes for x in (*exports, export_dataset(view, folder / "x", "lerobot", fps=9))]


def test_a_recording_leaves_secrets_out_and_says_so(path):
    with (
        pytest.warns(gr.RecordingWarning, match="env_spec/kwargs/api_key"),
        pytest.warns(gr.RecordingWarning, match="metadata/hf_token"),
    ):
        dataset = record(path, hf_token=SECRET, lr=0.1)
    assert not holds(path, SECRET)
    assert dataset[0].metadata == {"lr": 0.1}
    assert dataset.env_spec["omitted"] == ["the argument api_key"]


@contextlib.contextmanager
def keeping_secrets():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(redaction, "is_secret", lambda name, value: False)
        yield


def test_stored_secrets_are_not_passed_on(path, tmp_path):
    with keeping_secrets():
        dataset = record(path, hf_token=SECRET)
    assert holds(path, SECRET)
    with pytest.warns(gr.RecordingWarning, match="look like secrets"):
        notes = share(dataset, tmp_path / "public")
    assert not holds(tmp_path / "public", SECRET)
    assert all(any("api_key" in x and "hf_token" in x for x in own) for own in notes)


@pytest.mark.filterwarnings("ignore:Left out, as they look like secrets")
@pytest.mark.parametrize("is_merged", [False, True])
def test_nothing_tells_of_the_episodes_that_are_left_out(path, tmp_path, is_merged):
    for operator in ("WITHDRAWN", "second", "third"):
        dataset = record(path, operator=operator)
    gr.label_episodes(dataset[0], WITHDRAWN=True)
    dataset = gr.save_dataset(path, tmp_path / "merged") if is_merged else dataset.refresh()
    share(dataset[1:], tmp_path / "public")
    assert not holds(tmp_path / "public", "WITHDRAWN")
    copy = gr.open_dataset(tmp_path / "public/copy")
    assert [episode.metadata["operator"] for episode in copy] == ["second", "third"]
