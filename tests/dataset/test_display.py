from xml.etree import ElementTree

import gym_recorders as gr
from tests.counters import counters, play, record_counters


def test_a_repr_says_what_is_inside(path):
    dataset = record_counters(path, steps=4, part="p")
    lines = repr(dataset).splitlines()
    assert (
        lines[0]
        == f"<Dataset {path}: 4 episodes, 10 steps, mean return 6.33333 (without 1 interrupted)"
    )
    assert ["images/render", "uint8", "(40,", "48,", "3)"] in [line.split() for line in lines]
    assert ": 1 episode, 2 steps" in repr(dataset[:1])
    assert repr(dataset[1]) == (
        "<Episode 1: 3 steps, return 6, terminated; env 1 of part 'p', seed 1>"
    )


def test_a_repr_tells_of_unfinished_episodes(path):
    with gr.RecordDataset(counters(), path) as envs:
        assert ": 0 episodes, 0 steps\n" in repr(gr.open_dataset(path))
        play(envs, 1)
        envs.flush()
        assert "3 unfinished left out" in repr(gr.open_dataset(path))
        assert "; 3 unfinished\n" in repr(gr.open_dataset(path, unfinished=True))


def test_a_notebook_gets_short_tables_in_which_text_stays_text(path):
    name = "<b>&\x1b[2J"
    extras = {f"{name}{index}": [1] for index in range(50)}
    with gr.DatasetWriter(path, None, None, part=name) as writer:
        for _ in range(12):
            writer.add_episode(None, None, [2.5], terminated=False, truncated=True, extras=extras)
    dataset = gr.open_dataset(path)
    page = ElementTree.fromstring(dataset._repr_html_())
    columns, episodes = ([[c.text for c in row] for row in body] for body in page.iter("tbody"))
    assert columns[3][0] == r"extras/<b>&\x1b[2J0"
    assert columns[-1][0] == "and 13 more"
    assert episodes[9:] == [["9", r"<b>&\x1b[2J", "0", "1", "2.5", "truncated"], ["…"] * 6]
    assert "\x1b" not in repr(dataset) + repr(dataset[0])
