"""Importing the modules and policies that a command line names."""

import importlib
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import click


def import_users_module(name: str) -> ModuleType:
    """Imports a module that the user has named, also from the current folder."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    if not all(piece.isidentifier() for piece in name.split(".")):
        raise ValueError(f"{name!r} is not a module's name. For my/agent.py, write my.agent")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{error}. Install it, or run this in its folder") from error


def load_policy(name: str) -> Callable[[Any], Any]:
    module, colon, attribute = name.partition(":")
    if not colon:
        raise click.UsageError(f"--policy takes module:function, got {name!r}")
    function = getattr(import_users_module(module), attribute, None)
    if not callable(function):
        raise ValueError(f"The module {module} has no function {attribute!r}. Check its name")

    def policy(observations: Any) -> Any:
        try:
            return function(observations)
        except Exception as error:  # a bug in the user's code deserves its traceback
            raise RuntimeError(f"The policy {name} failed") from error

    return policy
