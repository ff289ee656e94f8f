"""A dataset in an object store, through obstore.

zarr's stores hide ETags, and without them a shard's index and chunks could be of two versions.
"""

from __future__ import annotations

import contextlib
import datetime
import functools
import os
import pickle
import re
import secrets
import time
import urllib.parse
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar, cast

from gym_recorders.concurrency import run_all
from gym_recorders.errors import DatasetError, needs_extra
from gym_recorders.stores.credentials import SECRET, picklable_options
from gym_recorders.stores.helper_process import HelperProcess
from gym_recorders.stores.store import Store, Tail, as_plain_url

with needs_extra("cloud"):
    import obstore
    from obstore import exceptions

# What fsspec and boto3 call the settings that obstore has under other names.
_ALIASES = {
    "key": "access_key_id",
    "secret": "secret_access_key",
    "endpoint_url": "endpoint",
    "region_name": "region",
    "anon": "skip_signature",
}
_RETRIES = {
    "max_retries": 40,
    "retry_timeout": datetime.timedelta(minutes=2),
    "backoff": {
        "init_backoff": datetime.timedelta(seconds=0.1),
        "max_backoff": datetime.timedelta(seconds=5),
        "base": 2,
    },
}
# Web servers answer a request that they do not know with a code that means "try again".
_WEB_RETRIES = _RETRIES | {"max_retries": 5}
_OBJECT_HOSTS = re.compile(
    r"\.(amazonaws\.com|cloudflarestorage\.com|windows\.net|microsoft\.com)$"
)
_XML_ERROR = re.compile(r"<Code>(.*?)</Code>.*?<Message>(.*?)</Message>", re.DOTALL)
# A read fails after this long without a byte. obstore cannot see an upload's progress, so that
# gets this long, and as long as its bytes take at the slowest rate that counts as alive.
_STALL_SECONDS = 30
_SLOWEST_BYTES_A_SECOND = 2**15
_NO_LIMIT = datetime.timedelta(days=7)

_Method = TypeVar("_Method", bound=Callable[..., Any])
# Set in a process that was forked after obstore may have started its threads.
_helper_process: HelperProcess | None = None


def _use_helper_process() -> None:
    global _helper_process
    _helper_process = HelperProcess()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_use_helper_process)


def _fork_safe(method: _Method) -> _Method:
    @functools.wraps(method)
    def call(store: RemoteStore, *arguments: Any) -> Any:
        if _helper_process is None:
            return method(store, *arguments)
        settings = _pickled_options(store, minute=int(time.time() // 60))
        return _helper_process.call(
            _call_for_fork, store.location, settings, method.__name__, arguments
        )

    return cast(_Method, call)


@functools.lru_cache(16)
def _pickled_options(store: RemoteStore, minute: int) -> bytes:
    """Credentials may expire, so each minute they are asked for again."""
    return pickle.dumps(picklable_options(store.options))


@functools.lru_cache(16)
def _store_of_helper(location: str, settings: bytes) -> RemoteStore:
    return RemoteStore(location, pickle.loads(settings))


def _call_for_fork(location: str, settings: bytes, method: str, arguments: tuple[Any, ...]) -> Any:
    return getattr(_store_of_helper(location, settings), method)(*arguments)


class RemoteStore(Store):
    """The objects of a dataset under one prefix. `open_store` makes one for a URL."""

    read_threads = 32
    merge_gap = 2**17

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        parts = urllib.parse.urlsplit(url, allow_fragments=False)
        # In Azure's URLs, what stands before the "@" is the container.
        if parts.query or parts.password or (parts.username and not parts.scheme.startswith("a")):
            raise ValueError(
                "Give credentials and settings in storage_options, not in the URL or after a ?"
            )
        self.location = url.rstrip("/")
        self.options = _for_obstore(options)
        # A plain web server. Some stores of objects have such URLs too.
        self.is_web = parts.scheme == "http" or (
            parts.scheme == "https" and not _OBJECT_HOSTS.search(parts.hostname or "")
        )
        if self.is_web:
            self.options["client_options"].setdefault("allow_http", parts.scheme == "http")
            self.options["retry_config"] = options.get("retry_config", _WEB_RETRIES)
        settings = {**os.environ, **self.options}
        self._secrets = [
            value
            for name, value in settings.items()
            if SECRET.search(name) and isinstance(value, str) and len(value) >= 4
        ]
        self._objects = self._client(
            timeout=_NO_LIMIT, read_timeout=datetime.timedelta(seconds=_STALL_SECONDS)
        )
        self._uploaders: dict[int, Any] = {}

    def _client(self, **timeouts: datetime.timedelta) -> Any:
        options = self.options | {"client_options": timeouts | self.options["client_options"]}
        with self._errors(""):
            return obstore.store.from_url(as_plain_url(self.location), **options)

    def _uploader(self, size: int) -> Any:
        """Returns a client with time enough. Few are made, as each has its own connections."""
        seconds = 1 << (_STALL_SECONDS + size // _SLOWEST_BYTES_A_SECOND).bit_length()
        if seconds <= 2 * _STALL_SECONDS:
            return self._objects
        if seconds not in self._uploaders:
            self._uploaders[seconds] = self._client(timeout=datetime.timedelta(seconds=seconds))
        return self._uploaders[seconds]

    @contextlib.contextmanager
    def _errors(self, key: str) -> Iterator[None]:
        """Raises Python's errors in place of obstore's, with no credential in them."""
        try:
            yield
        except FileNotFoundError:
            raise FileNotFoundError(f"{self.location}/{key} does not exist") from None
        except (exceptions.BaseError, OSError) as error:
            cause = str(error).partition("\n\nDebug source")[0]
            if answer := _XML_ERROR.search(cause):
                cause = ": ".join(answer.groups())
            for secret in self._secrets:
                cause = cause.replace(secret, "***")
            if "non-partial response" in cause or "Range request not supported" in cause:
                raise DatasetError(
                    f"The server of {self.where(key)} answers no range requests. Download the "
                    "file, or serve it with one that does, such as nginx"
                ) from None
            raise OSError(f"{self.location}/{key}: {cause}") from None

    @_fork_safe
    def names(self, folder: str) -> list[str]:
        try:
            with self._errors(folder):
                listing = self._objects.list_with_delimiter(folder or None)
        except OSError as error:
            if not self.is_web:
                raise
            raise DatasetError(
                f"The server does not list the folder {self.location}. Download it, or share it "
                f"as one file, which `gym-recorders copy run.zarr run.zarr.zip` makes ({error})"
            ) from None
        paths = [*listing["common_prefixes"], *(entry["path"] for entry in listing["objects"])]
        names = {path.rpartition("/")[2] for path in paths if path != folder}
        return [name for name in names if name and not name.startswith(".")]

    @_fork_safe
    def sizes(self, folder: str) -> dict[str, int]:
        with self._errors(folder):
            pages = self._objects.list(folder or None, chunk_size=1000)
            return {entry["path"]: entry["size"] for page in pages for entry in page}

    @_fork_safe
    def read_tail(self, key: str, size: int) -> Tail:
        with self._errors(key):
            try:
                result = self._objects.get(key, options={"range": {"suffix": size}})
            except exceptions.BaseError as error:
                # Azure has no suffix ranges, and an empty file has no range at all.
                if not (
                    isinstance(error, exceptions.NotSupportedError) or "range" in str(error).lower()
                ):
                    raise
                length = self._objects.head(key)["size"]
                ranged = {"range": {"offset": length - size}} if length > size else {}
                result = self._objects.get(key, options=ranged)
            return Tail(bytes(result.bytes()), result.meta["size"], self._version(result.meta))

    def _version(self, meta: Any) -> Hashable:
        """A web server may give no ETag, or one that it does not take back in a condition."""
        stamps = ("e_tag", "size", "last_modified")
        return tuple(meta[name] for name in stamps) if self.is_web else cast(str, meta["e_tag"])

    @_fork_safe
    def read_ranges(
        self, key: str, version: Hashable, ranges: Sequence[tuple[int, int]]
    ) -> list[bytes] | None:
        def read(span: tuple[int, int]) -> bytes | None:
            if span[0] == span[1]:
                return b""
            try:
                result = self._objects.get(key, options={"range": span, **condition})
            except exceptions.PreconditionError:
                return None
            # Not every server heeds the condition.
            return bytes(result.bytes()) if self._version(result.meta) == version else None

        if version is None:
            return None
        condition = {} if self.is_web else {"if_match": version}
        with self._errors(key):
            pieces = run_all(read, ranges, self.read_threads)
        return None if None in pieces else [piece or b"" for piece in pieces]

    @_fork_safe
    def write(self, key: str, pieces: Sequence[bytes]) -> None:
        uploader = self._uploader(len(data := b"".join(pieces)))
        with self._errors(key):
            uploader.put(key, data, use_multipart=False)

    @_fork_safe
    def claim(self, folder: str, name: str, data: bytes) -> None:
        key, mark = f"{folder}/{name}", {"claim": secrets.token_hex(8)}
        with self._errors(key):
            try:
                self._objects.put(key, data, mode="create", attributes=mark)
            except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
                # It may be our own, from a try whose answer was lost.
                try:
                    holder = self._objects.get(key).attributes.get("claim")
                except FileNotFoundError:  # its holder has removed it since
                    holder = None
            else:
                return
        if holder != mark["claim"]:
            raise FileExistsError(f"{self.location}/{key}")

    def remove(self, folder: str) -> None:
        self.delete(list(self.sizes(folder)))

    @_fork_safe
    def delete(self, keys: Sequence[str]) -> None:
        if keys:
            with contextlib.suppress(FileNotFoundError), self._errors(keys[0]):
                self._objects.delete(list(keys))

    @_fork_safe
    def move(self, folder: str, target: str) -> None:
        def copy(key: str) -> None:
            with self._errors(key):
                self._objects.copy(key, target + key.removeprefix(folder))

        run_all(copy, list(self.sizes(folder)), self.read_threads)
        self.remove(folder)


def _for_obstore(given: dict[str, Any]) -> dict[str, Any]:
    given = {**given, **given.get("client_kwargs", {})}
    options = {_ALIASES.get(k, k): v for k, v in given.items() if k != "client_kwargs"}
    client = dict(options.get("client_options") or {})
    if "allow_http" in options:
        client["allow_http"] = options.pop("allow_http")
    settings = {**{k.lower(): v for k, v in os.environ.items() if k.startswith("AWS_")}, **options}
    if any("endpoint" in k and str(v).startswith("http://") for k, v in settings.items()):
        client.setdefault("allow_http", True)
    return {"retry_config": _RETRIES, **options, "client_options": client}
