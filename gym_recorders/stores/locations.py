"""From a path or URL to its store."""

import os
import re
import urllib.parse
import urllib.request
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from gym_recorders.stores.local import LocalStore
from gym_recorders.stores.store import Store, as_plain_url
from gym_recorders.stores.zip_file import ZipStore

Location: TypeAlias = str | os.PathLike[str]


def is_url(path: Location) -> bool:
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", os.fspath(path)))


def open_store(path: Location, storage_options: Mapping[str, Any] | None = None) -> Store:
    """Returns the store of a folder, or of a zip. A folder may have a name that ends in .zip."""
    path = os.fspath(path)
    if not path:
        raise ValueError("The dataset's path is empty")
    if path.startswith("file://"):
        path = urllib.request.url2pathname(urllib.parse.urlsplit(as_plain_url(path)).path)
    elif is_url(path):
        return _open_url(path, dict(storage_options or {}))
    elif storage_options:
        raise ValueError(f"storage_options are for a URL, but {path} is a local path")
    store = LocalStore(path)
    if os.path.isfile(store.location) or (_names_a_zip(path) and not os.path.isdir(store.location)):
        folder, name = os.path.split(store.location)
        return ZipStore(LocalStore(folder), name)
    return store


def _names_a_zip(path: str) -> bool:
    return path.lower().endswith(".zip")


def _open_url(url: str, options: dict[str, Any]) -> Store:
    from gym_recorders.stores.remote import RemoteStore

    store = RemoteStore(url, options)
    if not _names_a_zip(url):
        return store
    folder, _, name = url.rpartition("/")
    zipped = ZipStore(RemoteStore(folder, options), urllib.parse.unquote(name))
    return zipped if zipped.exists or store.is_web or not store.names("") else store


def open_stores(paths: Sequence[Location], options: Mapping[str, Any] | None) -> list[Store]:
    """Opens the datasets of a union. If any is at a URL, the options are only for those."""
    has_url = any(map(is_url, paths))
    stores = [open_store(p, options if is_url(p) or not has_url else None) for p in paths]
    if len({store.location for store in stores}) < len(stores):
        raise ValueError(f"A dataset is listed twice in {[store.location for store in stores]}")
    return stores
