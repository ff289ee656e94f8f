"""How the settings of an object store reach other processes, and never a file."""

from __future__ import annotations

import datetime
import itertools
import pickle
import re
import secrets
import sys
import traceback
import weakref
from collections.abc import Mapping
from typing import Any

SECRET = re.compile(
    r"key|secret|token|password|sas|credential|header|proxy|service_account", re.IGNORECASE
)
# The packages whose pickles go to a worker, and those that pickle on others' behalf.
_SENDERS = ("multiprocessing.", "distributed.", "loky.", "joblib.externals.loky.")
_PICKLERS = ("pickle", "cloudpickle", "joblib.externals.cloudpickle")

_in_this_process: weakref.WeakValueDictionary[str, StorageOptions] = weakref.WeakValueDictionary()


class StorageOptions(dict[str, Any]):
    """The settings that a dataset was opened with. Only a pickle for a worker has their secrets.

    Other pickles omit them. This process restores them; others take them from the environment.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        if _is_pickled_for_a_worker():
            return StorageOptions, (picklable_options(self),)
        token = vars(self).setdefault("token", secrets.token_hex(16))
        _in_this_process[token] = self
        return _found_again, (token, _without_credentials(self))


def _is_pickled_for_a_worker() -> bool:
    """Pickle does not say whom it works for, and Dask has no hook for what lies inside a task."""
    frames = itertools.islice(traceback.walk_stack(sys._getframe()), 2, None)  # noqa: SLF001
    modules = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    return next((x for x in modules if not x.startswith(_PICKLERS)), "").startswith(_SENDERS)


def _without_credentials(options: Mapping[str, Any]) -> dict[str, Any]:
    kept = {name: x for name, x in options.items() if not SECRET.search(name)}
    return {
        name: _without_credentials(x) if isinstance(x, Mapping) else x for name, x in kept.items()
    }


def _found_again(token: str, harmless: dict[str, Any]) -> StorageOptions:
    return _in_this_process.get(token) or StorageOptions(harmless)


def picklable_options(options: Mapping[str, Any] | None) -> dict[str, Any]:
    """Returns settings that pickle. A provider for AWS's SSO holds a lock, and does not."""
    options = dict(options or {})
    try:
        pickle.dumps(options.get("credential_provider"))
    except (AttributeError, TypeError, pickle.PicklingError):
        options["credential_provider"] = _CredentialSnapshot(options["credential_provider"])
    return options


class _CredentialSnapshot:
    """Gives a provider's credentials until they expire. A new provider could be another user's."""

    def __init__(self, provider: Any) -> None:
        self.config = getattr(provider, "config", {})
        self._credentials = provider()

    def __call__(self) -> Any:
        expires = self._credentials.get("expires_at")
        if expires and expires < datetime.datetime.now(datetime.UTC):
            raise PermissionError(
                "The credentials that this worker was given have expired. Start new workers, or "
                "open the dataset in each of them"
            )
        return self._credentials
