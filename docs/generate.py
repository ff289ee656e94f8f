"""Rewrites the parts of the docs that come from the code: `python docs/generate.py`."""

import inspect
import pathlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import click

import gym_recorders as gr
from gym_recorders.cli.main import main
from gym_recorders.interop import imitation

DOCS = pathlib.Path(__file__).parent
MODULES = {"gr": gr, "augment": gr.augment, "interop": gr.interop, "imitation": imitation}
# Users get these from the package, and do not make them.
RETURNED = {"Batches", "Dataset", "Episode", "Mixture", "Windows"}
RESULTS = {"ColumnInfo", "Conversion", "Replay", "Span", "Verification"}


def signature(function: Callable[..., Any]) -> str:
    own = [x for x in inspect.signature(function).parameters.values() if x.name != "self"]
    text = str(inspect.Signature([x.replace(annotation=x.empty) for x in own]))
    return re.sub(r"<class '(.*?)'>", r"\1", text)


def members(owner: type) -> Iterator[str]:
    """Yields the documented methods and properties that a class of this package gives it."""
    for name in dict.fromkeys(name for base in owner.__mro__ for name in vars(base)):
        value = getattr(owner, name, None)
        function = getattr(value, "fget", None) or getattr(value, "func", value)
        is_ours = str(getattr(function, "__module__", "")).startswith("gym_recorders")
        text = function.__doc__ or ""
        if is_ours and not name.startswith("_") and text and not text.startswith("Not public"):
            is_method = value is function
            yield f"    .{name}{signature(value) if is_method else ''}"


def signatures() -> Iterator[str]:
    for prefix, module in MODULES.items():
        for name in module.__all__:
            value = getattr(module, name)
            if name in RESULTS:
                yield f"{prefix}.{name}: {', '.join(value.__annotations__)}"
            elif name in RETURNED or not callable(value) or name.endswith(("Error", "Warning")):
                yield f"{prefix}.{name}"
            else:
                function = value.__init__ if inspect.isclass(value) else value
                yield f"{prefix}.{name}{signature(function)}"
            if inspect.isclass(value):
                yield from members(value)


def commands() -> Iterator[str]:
    for name, command in main.commands.items():
        words = [
            max(x.opts, key=len)
            if isinstance(x, click.Option)
            else x.metavar or x.human_readable_name
            for x in command.params
        ]
        yield " ".join([name, *words])


def generated(page: pathlib.Path) -> str:
    """Returns a page with its one block of text written anew."""
    lines = "\n".join({"api.md": signatures, "cli.md": commands}[page.name]())
    block = re.compile(r"(?<=^```text\n).*?(?=^```)", re.DOTALL | re.MULTILINE)
    return block.sub(lambda _: f"{lines}\n", page.read_text("utf-8"), count=1)


if __name__ == "__main__":
    for page in (DOCS / "api.md", DOCS / "cli.md"):
        page.write_text(generated(page), "utf-8")
