"""Giving public classes their public names, which pickles and env specs then hold."""

import inspect
from typing import Any


def name_classes_publicly(namespace: dict[str, Any]) -> None:
    """Makes the classes in a package's `__all__` belong to it, wherever their files move."""
    for public in filter(inspect.isclass, map(namespace.get, namespace["__all__"])):
        public.__module__ = namespace["__name__"]
        for method in filter(inspect.isfunction, vars(public).values()):
            method.__module__ = public.__module__  # or doctest would not find its example
