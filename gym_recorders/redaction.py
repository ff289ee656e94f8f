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
_RANDOM = re.compile(r"(?=.*\d)\S{12,}")
_URL_WITH_PASSWORD = re.compile(r"://[^/\s:@]*:[^/\s@]+@")


def _is_secret(name: Any, value: Any) -> bool:
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", str(name))).lower()
    if value is None or isinstance(value, bool) or value == "":
        return False
    if not isinstance(value, str):
        return bool(_ALWAYS.search(words))
    is_random = _IF_RANDOM.search(words) and _RANDOM.fullmatch(value)
    by_name = _ALWAYS.search(words) or _IF_TEXT.search(words)
    return bool(by_name or is_random or _URL_WITH_PASSWORD.search(value))


def without_secrets(document: Any, found: list[Keys], keys: Keys = ()) -> Any:
    """Returns a copy of JSON without its secrets, and adds their keys to `found`."""
    if isinstance(document, list):
        return [without_secrets(x, found, (*keys, at)) for at, x in enumerate(document)]
    if not isinstance(document, dict):
        return document
    kept = {}
    for name, value in document.items():
        if _is_secret(name, value):
            found.append((*keys, name))
        else:
            kept[name] = without_secrets(value, found, (*keys, name))
    return kept


def left_out(found: Iterable[Keys]) -> str:
    names = ", ".join(dict.fromkeys(map(name_of, found)))
    return f"Left out, as they look like secrets: {names}. If one is none, give it another name"


def redacted(document: Any, owner: str) -> Any:
    """Is `without_secrets`, and warns of those that there were."""
    found: list[Keys] = []
    kept = without_secrets(document, found, (owner,))
    if found:
        warnings.warn(left_out(found), RecordingWarning, stacklevel=3)
    return kept
