"""Where a symbolic link in a dataset may lead."""

import os
from pathlib import Path


def may_link(folder: Path, target: Path) -> bool:
    """Says whether a link in a folder stays inside it, or leads to the blobs of its own cache.

    Hugging Face's cache has `snapshots/<revision>/`, whose files are links into `blobs/` beside it.
    """
    folder, target = Path(os.path.realpath(folder)), Path(os.path.realpath(target))
    caches = [above.parent for above in folder.parents if above.name == "snapshots"]
    return any(map(target.is_relative_to, [folder, *(cache / "blobs" for cache in caches)]))
