"""The code in the docs."""

import pathlib
import re

ROOT = pathlib.Path(__file__).parent.parent


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
