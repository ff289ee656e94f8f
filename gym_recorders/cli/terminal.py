"""How commands speak: a dataset's text as plain text, and each mistake or warning as one line."""

import sys
import warnings
from concurrent.futures import BrokenExecutor
from typing import Any

import click
import gymnasium as gym
from tqdm import tqdm

from gym_recorders.dataset.display import printable
from gym_recorders.errors import DamagedDataError, RecordingWarning
from gym_recorders.interop.problems import SourceError

_SHOWN_LINES = 4
# What the library raises for bad input. Anything else is a bug, and keeps its traceback.
_MISTAKES = (ValueError, OSError, ImportError, BrokenExecutor, gym.error.Error)


def say(*lines: str) -> None:
    for line in lines:
        # A narrow encoding, as of a pipe on Windows, must not fail on a key.
        encoding = sys.stdout.encoding or "utf-8"
        click.echo(printable(line).encode(encoding, "backslashreplace").decode(encoding))


def show_warnings_plainly() -> None:
    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        text = _one_line(str(message)).removeprefix("WARN: ")  # as Gymnasium begins its own
        tqdm.write(f"Warning: {text}", sys.stderr)

    warnings.showwarning = show
    warnings.simplefilter("default", RecordingWarning)


def _one_line(text: str) -> str:
    lines = [line.strip() for line in click.unstyle(text).split("\n") if line.strip()]
    if len(lines) > _SHOWN_LINES:
        lines[_SHOWN_LINES:] = [f"and {len(lines) - _SHOWN_LINES:,} more"]
    return printable("; ".join(lines).replace(":; ", ": "))


class Command(click.Command):
    """After a command's arguments, an option that is a list takes several words: `--keys a b`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {name: p for p in self.params if isinstance(p, click.Option) for name in p.opts}
        needed = sum(isinstance(p, click.Argument) for p in self.params)
        spread: list[str] = []
        words, listing = iter(args), None
        for word in words:
            name, equals, _ = word.partition("=")
            if word == "--":
                spread += [word, *words]
            elif option := options.get(name):
                spread.append(word)
                if not (option.is_flag or equals) and (value := next(words, None)) is not None:
                    spread.append(value)
                listing = name if option.metavar == "NAME..." and needed <= 0 else None
            elif listing and not word.startswith("-"):
                spread += [listing, word]
            else:
                spread.append(word)
                needed -= 1
        return super().parse_args(ctx, spread)


class _BriefUsageError(click.ClickException):
    """A wrong command line, shown without the usage text."""

    exit_code = click.UsageError.exit_code


class Group(click.Group):
    """The `gym-recorders` command. It shows each mistake and warning as one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                show_warnings_plainly()
                return super().invoke(ctx)
        except click.UsageError as error:
            advice = f"See `{(error.ctx or ctx).command_path} --help`"
            raise _BriefUsageError(_sentences(error.format_message(), advice)) from error
        except BrokenPipeError:  # as under `head`, which click ends quietly for
            raise
        except SourceError as error:
            raise click.ClickException(_sentences(str(error))) from error
        except DamagedDataError as error:
            advice = "`verify` lists the damage, and `copy --skip-damaged` saves the rest"
            raise click.ClickException(_sentences(str(error), advice)) from error
        except _MISTAKES as error:
            texts = [str(error) or repr(error)]
            if isinstance(error, FileNotFoundError) and ". " not in str(error):
                texts.append("Check the path")
            raise click.ClickException(_sentences(*texts)) from error


def _sentences(*texts: str) -> str:
    lines = map(_one_line, texts)
    return " ".join(line if line.endswith((".", "?", "?)")) else f"{line}." for line in lines)
