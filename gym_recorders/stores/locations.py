"""From a path or URL to its store."""

import os
import re
import urllib.parse
import urllib.request
from collections.abc import Mapping
from typing import Any, TypeAlias

from gym_recorders.stores.local import LocalStore
from gym_recorders.stores.store import Store

Location: TypeAlias = str | os.PathLike[str]


def is_url(path: Location) -> bool:
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", os.fspath(path)))


def open_store(path: Location, storage_options: Mapping[str, Any] | None = None) -> Store:
    if not os.fspath(path):
        raise ValueError("The dataset's path is empty")
    if os.fspath(path).startswith("file://"):
        return LocalStore(urllib.request.url2pathname(urllib.parse.urlsplit(os.fspath(path)).path))
    if is_url(path):
        from gym_recorders.stores.remote import RemoteStore

        return RemoteStore(os.fspath(path), dict(storage_options or {}))
    if storage_options:
        raise ValueError(f"storage_options are for a URL, but {path} is a local path")
    return LocalStore(os.fspath(path))
