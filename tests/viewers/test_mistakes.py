import pytest

import gym_recorders as gr

MISTAKES = {
    "must be a view": lambda data: gr.save_report(data, "out.html", episodes=[3]),
    "got 0": lambda data: gr.save_report(data, "out.html", episodes=data[900:]),
    "dataset of the report": lambda data: gr.save_report(
        data, "out.html", episodes=gr.record_rollouts("CartPole-v1", "other.zarr", steps=5)
    ),
    "one Episode": lambda data: gr.save_video(data[[0]], "out.mp4"),
    "empty list": lambda data: gr.save_video(data[0], "out.mp4", column=[]),
    "not as a list": lambda data: gr.view_episodes([data[0], data[1]], "out.rrd"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_wrong_choice_is_named(message, example_dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((TypeError, ValueError), match=message):
        MISTAKES[message](gr.open_dataset(example_dataset))
    assert not list(tmp_path.glob("out.*"))
