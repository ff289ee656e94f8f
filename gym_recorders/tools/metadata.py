"""Checking the `zarr.json` files that only other Zarr libraries read."""

import dataclasses
import json
from typing import Any

from gym_recorders import limits
from gym_recorders.concurrency.threads import run_all
from gym_recorders.errors import DamagedDataError
from gym_recorders.format import paths
from gym_recorders.format.codecs.loading import ChunkCodec
from gym_recorders.format.layout import Layout
from gym_recorders.format.paths import groups_above
from gym_recorders.stores.store import Store
from gym_recorders.tools.files import PartAddress


def check_part(address: PartAddress) -> list[str]:
    """Returns what is wrong with the metadata of a part's groups and arrays."""
    store, record = address.open().store, address.record
    # Only a flush or a close writes these files.
    arrays = record.arrays if (record.rows or record.closed) and not record.journals else {}

    def check(path: str) -> str | None:
        folder = f"{address.folder}/{path}".rstrip("/")
        if path in arrays:
            return _check_array(store, folder, arrays[path], record.codec_of(path), record.closed)
        return check_group(store, folder)

    found = run_all(check, ["", *sorted(groups_above(arrays)), *arrays], store.read_threads)
    return [message for message in found if message]


def check_group(store: Store, folder: str) -> str | None:
    key = paths.metadata_of(folder)
    try:
        document, _ = _read(store, key, "group")
        if document.get("zarr_format") != 3 or document.get("node_type") != "group":
            raise store.damaged(key, "it is not that of a Zarr v3 group")
    except DamagedDataError as error:
        return str(error)
    return None


def _check_array(
    store: Store, folder: str, layout: Layout, codec: ChunkCodec, closed: bool
) -> str | None:
    key = paths.metadata_of(folder)
    try:
        document, found = _read(store, key, "array")
    except DamagedDataError as error:
        return str(error)
    if not closed and found["shape"]:  # a commit writes the shapes before the record
        layout = dataclasses.replace(layout, rows=max(layout.rows, found["shape"][0]))
    if document == layout.to_zarr(codec):
        return None
    for field, value in _as_zarr_sees(layout.to_zarr(codec), "array").items():
        if field != "attributes" and found.get(field) != value:
            cause = f"its {field} is {found.get(field)}, but the commit record says {value}"
            return str(store.damaged(key, cause))
    return None


def _read(store: Store, key: str, node_type: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns a file's JSON, and what zarr-python makes of it."""
    try:
        data = store.read_tail(key, limits.MAX_METADATA_BYTES).data
    except FileNotFoundError as error:
        raise store.damaged(key, error) from error
    try:
        document = json.loads(data)
        return document, _as_zarr_sees(document, node_type)
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # zarr raises errors of many kinds
        raise store.damaged(key, f"Zarr cannot open the {node_type} ({error!r})") from error


def _as_zarr_sees(document: dict[str, Any], node_type: str) -> dict[str, Any]:
    import zarr  # slow to import, and nothing else here needs it

    from gym_recorders.format.codecs import zarr_plugin

    zarr_plugin.register()

    nowhere = zarr.storage.StorePath(zarr.storage.MemoryStore())
    node: Any = zarr.Array if node_type == "array" else zarr.AsyncGroup
    return dict(node.from_dict(nowhere, {**document}).metadata.to_dict())
