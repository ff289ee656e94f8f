"""Runs the code in the docs, and holds their links and the API page to the package."""

import contextlib
import re
import runpy
import shutil
import signal

import pytest

from tests.doc_pages import ROOT, blocks
from tests.object_store import object_store

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def is_heavy(block):
    packages = "d3rlpy|imitation|stable_baselines3|tensordict|torch"
    return re.search(rf"^(from|import) ({packages})", block, re.MULTILINE)


def runs_of_code():
    """Yields each page's light blocks. A page that has heavy ones also runs whole."""
    for page in filter(blocks, PAGES):
        light = [block for block in blocks(page) if not is_heavy(block)]
        yield pytest.param(light, id=page.name)
        if light != blocks(page):
            yield pytest.param(blocks(page), id=f"all of {page.name}", marks=pytest.mark.heavy)


@contextlib.contextmanager
def s3_on_loopback(folder, monkeypatch):
    with object_store(folder) as s3:
        for name, value in s3.options.items():
            monkeypatch.setenv(f"AWS_{name.upper()}", value)
        monkeypatch.setenv("AWS_ENDPOINT_URL", s3.options["endpoint"])
        yield


@pytest.mark.parametrize("code", list(runs_of_code()))
def test_code_runs(code, example_dataset, tmp_path, tmp_path_factory, monkeypatch):
    shutil.copytree(example_dataset, tmp_path / "cartpole.zarr")
    monkeypatch.chdir(tmp_path)
    names = {}
    monkeypatch.setattr(signal, "signal", lambda number, handler: None)  # pytest keeps its own
    with contextlib.ExitStack() as stack:
        if any("s3://" in block for block in code):
            stack.enter_context(s3_on_loopback(tmp_path_factory.mktemp("s3"), monkeypatch))
        for block in code:
            exec(block, names)


def anchor_of(heading):
    """The target of a link in a heading is not part of its anchor."""
    return re.sub(r"\]\(.*?\)|[^\w -]", "", heading.lower()).replace(" ", "-")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
            assert anchor in map(anchor_of, headings)


@pytest.mark.parametrize("name", ["api.md", "cli.md"])
def test_generated_pages_are_current(name):
    page, generate = ROOT / "docs" / name, runpy.run_path(ROOT / "docs/generate.py")
    assert page.read_text("utf-8") == generate["generated"](page), "run python docs/generate.py"
