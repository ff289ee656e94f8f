"""From a path or URL to its store."""

import os
import re
import urllib.parse
import urllib.request
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from gym_recorders.stores.local import LocalStore
from gym_recorders.stores.store import Store, as_plain_url

Location: TypeAlias = str | os.PathLike[str]


def is_url(path: Location) -> bool:
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", os.fspath(path)))


def open_store(path: Location, storage_options: Mapping[str, Any] | None = None) -> Store:
    if not os.fspath(path):
        raise ValueError("The dataset's path is empty")
    if os.fspath(path).startswith("file://"):
        escaped = urllib.parse.urlsplit(as_plain_url(os.fspath(path))).path
        return LocalStore(urllib.request.url2pathname(escaped))
    if is_url(path):
        from gym_recorders.stores.remote import RemoteStore

        return RemoteStore(os.fspath(path), dict(storage_options or {}))
    if storage_options:
        raise ValueError(f"storage_options are for a URL, but {path} is a local path")
    return LocalStore(os.fspath(path))


def open_stores(paths: Sequence[Location], options: Mapping[str, Any] | None) -> list[Store]:
    """Opens the datasets of a union. If any is at a URL, the options are only for those."""
    has_url = any(map(is_url, paths))
    stores = [open_store(p, options if is_url(p) or not has_url else None) for p in paths]
    if len({store.location for store in stores}) < len(stores):
        raise ValueError(f"A dataset is listed twice in {[store.location for store in stores]}")
    return stores
