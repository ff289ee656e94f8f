"""Brings the README, the examples and other files from outside this folder into the site."""

import pathlib
import re

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

_ROOT = pathlib.Path(__file__).parent.parent
_PAGES = {"index.md": "README.md"} | {name: name for name in ("CHANGELOG.md", "CONTRIBUTING.md")}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for page, source in _PAGES.items():
        text = (_ROOT / source).read_text("utf-8").replace("](docs/", "](")
        files.append(File.generated(config, page, content=text))
    for example in sorted(_ROOT.glob("examples/*.py")):
        text = f"# {example.name}\n\n```python\n{example.read_text('utf-8')}```\n"
        files.append(File.generated(config, f"examples/{example.stem}.md", content=text))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    """Points links at the examples' pages, which lie one folder deeper than their files."""
    return re.sub(r"(?:\.\./)?examples/(\w+)\.py\)", r"examples/\1.md)", markdown)
