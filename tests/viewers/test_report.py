import os
import shutil

import numpy as np
import pytest
from gymnasium.spaces import Box

import gym_recorders as gr
from gym_recorders.dataset.display import printable
from gym_recorders.viewers.report import page as report
from tests.counters import SAME_STEP, record_counters
from tests.viewers.recordings import AWKWARD, write_awkward, write_returns

pytestmark = pytest.mark.heavy  # Chromium

FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync"]
PIXEL = """async (image) => {
    await image.decode();
    const context = document.createElement("canvas").getContext("2d");
    context.drawImage(image, 0, 0);
    return [...context.getImageData(0, 0, 1, 1).data].slice(0, 3);
}"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a dataset's report. It must cause no message, no dialog and no request."""
    page, file, events = browser.new_page(), tmp_path / "report.html", []
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, lambda event: events.append(event))
    page.on("request", lambda request: events.append(request.url))

    def show(dataset, **options):
        gr.save_report(dataset, file, **options)
        page.goto(file.as_uri())
        return page

    yield show
    page.close()
    assert events == [file.as_uri()]


def texts(parent, selector):
    return parent.locator(selector).all_text_contents()


def test_frames_and_traces_follow_the_scrubber(show, path):
    dataset = record_counters(path, mode=SAME_STEP)
    page = show(dataset)
    assert [text.split(" · ")[0] for text in texts(page, ".about")] == [
        "return 10",
        "return 6",
        "return 3",
    ]
    best = page.locator(".scrubber").first
    episode = dataset[int(texts(best, "h2")[0].removeprefix("Best: episode "))]
    for step in (2, 0, 3):
        best.locator("input").fill(str(step))
        assert (
            best.locator("img").first.evaluate(PIXEL)
            == episode.images["render"][step, 0, 0].tolist()
        )
        values = [*episode.observations["state"][step], episode.actions[step]]
        values += [episode.rewards[step], episode.rewards[:step].sum()]
        assert texts(best, ".values b") == [f"{value:g}" for value in values]
        assert best.locator(".cursor").first.get_attribute("x1") == str(250 * step)
    best.locator("svg").first.click(position={"x": 5, "y": 5})
    assert texts(best, "output") == ["step 0"]
    best.get_by_text("Play").click()
    best.get_by_text("step 4").wait_for()
    assert best.locator("img").first.get_attribute("title") == "The final frame was not recorded"
    assert page.locator("#plot").evaluate("(image) => image.naturalWidth") > 1000
    assert os.fspath(path.parent) not in page.content()


def test_the_table_sorts_by_number_and_has_pages(show, path):
    page = show(write_returns(path, [np.nan, np.inf, -2.5, *range(8, 25)]))
    heading, returns = page.locator("#episodes th").nth(1), "#episodes td:nth-child(2)"
    heading.click()
    assert texts(page, returns)[:4] == ["-2.5", "8", "9", "10"]
    heading.click()
    assert texts(page, returns)[:3] == ["Infinity", "24", "23"]
    page.get_by_role("button", name="Next").click()
    assert texts(page, returns) == ["10", "9", "8", "-2.5", "NaN"]
    assert texts(page, "#range") == ["16\N{EN DASH}20 of 20"]


def test_a_long_episode_and_a_long_table_are_thinned_and_say_so(show, path, monkeypatch):
    monkeypatch.setattr(report, "_MAX_ROWS", 8)
    with gr.DatasetWriter(path, None, None) as writer:
        rewards = (np.arange(5001) == 2503) * 100.0
        writer.add_episode(None, None, rewards, terminated=True, truncated=False)
    page = show(write_returns(path, np.arange(30) * 7 % 30))
    best = page.locator(".scrubber").first
    assert "1 in 11 shown" in texts(best, ".about")[0]
    best.locator("input").fill(str(2503 // 11))
    assert texts(best, ".values") == ["100", "0"]
    assert "8 of 31" in texts(page, "#episodes p")[0]
    assert {"0", "1", "29", "100"} < set(texts(page, "#episodes td:nth-child(2)"))


def test_text_stays_text(show, tmp_path):
    page = show(write_awkward(tmp_path / "a&amp;$b"))
    assert page.title() == "a&amp;$b"
    for where in ("header", ".cameras", "#episodes", "#columns", "#parts"):
        assert printable(AWKWARD) in texts(page, where)[0]
    assert (page.locator("img").count(), page.locator("script").count()) == (2, 2)


def test_a_chosen_episode_with_all_cameras_actions_and_labels(show, path):
    names = [f"joint {index}" for index in range(14)]
    with gr.DatasetWriter(path, None, Box(0, 99, (14,)), names={"actions": names}) as writer:
        for take in range(4):
            images = {
                name: np.full((3, 8, 8, 3), 50 * take + i, np.uint8) for i, name in enumerate("ab")
            }
            more = {
                "images": images,
                "labels": {"take": take},
                "terminated": True,
                "truncated": False,
            }
            writer.add_episode(None, np.arange(28).reshape(2, 14), [0, 1], **more)
    dataset = gr.open_dataset(path)
    page = show(dataset, episodes=dataset[[2]])
    assert (texts(page, ".scrubber h2"), texts(page, ".labels")) == (["Episode 2"], ["take: 2"])
    assert [image.evaluate(PIXEL)[0] for image in page.locator(".cameras img").all()] == [100, 101]
    page.locator(".scrubber input").fill("1")
    assert texts(page, ".values i") == names
    assert texts(page, ".values b")[:14] == list(map(str, range(14, 28)))


def test_equal_returns_are_not_ranked(show, path):
    with gr.DatasetWriter(path, None, Box(0, 1, ())) as writer:
        for _ in range(5):
            writer.add_episode(None, [0], None, terminated=True, truncated=False)
    headings = texts(show(path), ".scrubber h2")
    assert headings == ["First: episode 0", "Middle: episode 2", "Last: episode 4"]
