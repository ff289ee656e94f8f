"""Leaving out of metadata and env arguments what looks like a password, a token or a key."""

import re
import warnings
from collections.abc import Iterable
from typing import Any

from gym_recorders.errors import RecordingWarning
from gym_recorders.spaces.leaves import Keys, name_of

# Each is matched against a name's words, in lower case and joined by spaces.
_ALWAYS = re.compile(
    r"\b(pass ?(word|wd|phrase)|pwd|secrets?|credentials?|authorization|cookies?)( keys?)?$"
    r"|\b(api|access|auth|private|license|encryption|signing|ssh) ?(keys?|tokens?)( id)?$"
)
_IF_TEXT = re.compile(r"(?<!\b(pad|eos|bos|unk|sep|cls) )(?<!mask )\btoken$")
# Other keys, such as `obs_key`, name things. They count only if the value looks random.
_IF_RANDOM = re.compile(r"\bkey$")
_RANDOM = re.compile(r"(?=(\D*\d){4})\S{12,}")
# As in a URL or on a command line.
_IN_TEXT = re.compile(
    r"://[^/\s:@]*:[^/\s@]+@|[?&-](password|secret|(access_)?token|api[-_]?key)=\S", re.IGNORECASE
)


def is_secret(name: Any, value: Any) -> bool:
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", str(name))).lower()
    if value is None or isinstance(value, bool) or (isinstance(value, str) and not value):
        return False
    if not isinstance(value, str):
        return bool(_ALWAYS.search(words))
    is_random = _IF_RANDOM.search(words) and _RANDOM.fullmatch(value)
    by_name = _ALWAYS.search(words) or _IF_TEXT.search(words)
    return bool(by_name or is_random or _IN_TEXT.search(value))


def without_secrets(document: Any, found: list[Keys], keys: Keys = ()) -> Any:
    """Returns a copy of JSON without its secrets, and adds their keys to `found`."""
    if isinstance(document, list):
        return list(without_secrets(dict(enumerate(document)), found, keys).values())
    if not isinstance(document, dict):
        return document
    kept = {}
    for name, value in document.items():
        if is_secret(name, value):
            found.append((*keys, name))
        else:
            kept[name] = without_secrets(value, found, (*keys, name))
    return kept


def secrets_message(found: Iterable[Keys]) -> str:
    names = ", ".join(dict.fromkeys(map(name_of, found)))
    return f"Left out, as they look like secrets: {names}. If one is not a secret, rename it"


def redacted(document: Any, owner: str) -> Any:
    """Returns a copy without secrets, and warns of them."""
    found: list[Keys] = []
    kept = without_secrets(document, found, (owner,))
    if found:
        warnings.warn(secrets_message(found), RecordingWarning, stacklevel=3)
    return kept
