"""A progress bar on a terminal, and none in a pipe."""

from __future__ import annotations

from typing import Any

from tqdm import tqdm


def progress_bar(description: str, total: int, unit: str, shown: bool = True) -> tqdm[Any]:
    return tqdm(
        desc=description, total=total, unit=unit, leave=False, disable=None if shown else True
    )
