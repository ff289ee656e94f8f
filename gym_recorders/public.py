"""Giving public classes their public names, which tracebacks, pickles and env specs then hold."""

import inspect
from collections.abc import Callable
from typing import TypeVar

Class = TypeVar("Class", bound=type)


def public(module: str = "gym_recorders") -> Callable[[Class], Class]:
    """Makes a class belong to the module that users take it from, wherever its file moves."""

    def rename(named: Class) -> Class:
        named.__module__ = module
        for method in filter(inspect.isfunction, vars(named).values()):
            method.__module__ = module  # or doctest would not find its example
        return named

    return rename
