"""What the parts of earlier releases may lack, or hold in another way.

The earliest have no id. Their files then have no origin, and only its name tells one from another.
"""

import hashlib
from typing import Any

from gym_recorders.format.paths import escape


def upgraded(record: dict[str, Any]) -> dict[str, Any]:
    """Returns the JSON of a commit record with all of today's fields."""
    absent: dict[str, Any] = {
        "id": None,
        "env_spaces": None,
        "names": {},
        "discards": False,
        "journals": [0, 0],
        "salt": None,
        "held": [0, 0, 0],
        "rounded": [],
        "open_random_states": [],
        "runs": [],
        "rolling": None,
        "table": None,
    }
    # Infos or extras that were no dict were stored without a name, and are left out.
    named = [x for x in record["columns"] if x["keys"] not in (["infos"], ["extras"])]
    has_nameless_column = len(named) < len(record["columns"])
    return absent | record | {"columns": named, "has_nameless_column": has_nameless_column}


def upgraded_snapshot(snapshot: dict[str, Any]) -> dict[str, Any]:
    """Returns a snapshot with all of today's sections."""
    sections = ("ids", "logs", "edits", "held", "horizons")
    return dict.fromkeys(sections, [{}] * len(snapshot["parts"])) | snapshot


def identity_by_name(name: str) -> str:
    return hashlib.blake2b(escape(name).encode(), digest_size=8).hexdigest()
