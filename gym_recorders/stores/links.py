"""Where a symbolic link in a dataset may lead."""

import os
from pathlib import Path

_SHARED_MARK = ".huggingface-shared-blobs"


def may_link(folder: Path, target: Path) -> bool:
    """Says whether a link in a folder stays inside it, or leads to the blobs of its own cache.

    Hugging Face's cache has `snapshots/<revision>/`, whose files are links into `blobs/` beside it.
    Those may be links in turn, into the `blobs/` that all repositories of the cache share.
    """
    folder, target = Path(os.path.realpath(folder)), Path(os.path.realpath(target))
    caches = [above.parent for above in folder.parents if above.name == "snapshots"]
    caches += [x.parent for x in caches if (x.parent / "blobs" / _SHARED_MARK).exists()]
    return any(map(target.is_relative_to, [folder, *(cache / "blobs" for cache in caches)]))
