"""Finding which format a path holds, and where its dataset begins, without any extra."""

import importlib
import zipfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Literal

from gym_recorders.errors import DatasetError
from gym_recorders.format.paths import METADATA, PARTS
from gym_recorders.optional import needs_extra

_LEVELS = 5
_MINARI_FILE = "main_data.hdf5"


def _starts_with(path: Path, magic: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(magic)) == magic


def _zip_has(path: Path, suffix: str, member: str) -> bool:
    if not _starts_with(path, b"PK"):
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith(member) for name in archive.namelist())
    except zipfile.BadZipFile:
        return path.suffix == suffix  # cut short, as its reader will say


def _is_minari(path: Path) -> bool:
    has_episodes = (path / "0" / "metadata.json").is_file()
    return (path / _MINARI_FILE).is_file() or (has_episodes and (path / "metadata.json").is_file())


def _is_robomimic(path: Path) -> bool:
    return path.name != _MINARI_FILE and _starts_with(path, b"\x89HDF")


def _is_imitation(path: Path) -> bool:
    is_folder = (path / "state.json").is_file() and (path / "dataset_info.json").is_file()
    return is_folder or _zip_has(path, ".npz", "acts.npy")


def _is_rlds(path: Path) -> bool:
    return (path / "features.json").is_file() or any(path.glob("*.tfrecord-*"))


def _is_diffusion_policy(path: Path) -> bool:
    is_folder = (path / "meta" / "episode_ends").is_dir()
    return is_folder or _zip_has(path, ".zip", "meta/episode_ends/.zarray")


MARKERS: dict[str, Callable[[Path], bool]] = {
    "minari": _is_minari,
    "robomimic": _is_robomimic,
    "lerobot": lambda path: (path / "meta" / "info.json").is_file(),
    "rlds": _is_rlds,
    "imitation": _is_imitation,
    "diffusion-policy": _is_diffusion_policy,
}


def module_of(format: str, role: Literal["reader", "writer"]) -> ModuleType:
    with needs_extra(format):
        return importlib.import_module(f"{__package__}.{format.replace('-', '_')}.{role}")


def locate(path: Path, format: str | None) -> tuple[str, Path]:
    """Returns the one dataset that is at a path, below it or around it, and its format."""
    if not path.exists():
        raise FileNotFoundError(f"There is nothing to import at {path}")
    if path.suffix in (".pkl", ".pickle") and path.is_file():
        raise DatasetError(
            f"{path} is a pickle, which can run code, so it is not read. "
            "If you trust it, load it with imitation and save it again"
        )

    def at(candidates: list[Path]) -> list[tuple[str, Path]]:
        names = [format] if format else MARKERS
        return [
            (name, candidate)
            for candidate in candidates
            for name in names
            if _holds(name, candidate)
        ]

    found, level = at([path]), [path]
    for _ in range(_LEVELS):
        taken = {candidate for _, candidate in found}
        level = [
            child for candidate in level if candidate not in taken for child in _children(candidate)
        ]
        found += at(level)
    for parent in path.parents[:_LEVELS]:
        found = found or at([parent])
    if len(found) > 1:
        some = ", ".join(f"{candidate} ({name})" for name, candidate in found[:4])
        raise DatasetError(f"{path} holds {len(found)} datasets. Name one of them, such as {some}")
    if found:
        return found[0]
    if (path / METADATA).is_file() and (path / PARTS).is_dir():
        raise DatasetError(f"{path} is a gym_recorders dataset already. Open it, or copy it")
    if format == "robomimic" and path.is_file():
        return format, path  # an HDF5 file may begin with a block of its user's
    raise DatasetError(
        f"{path} holds no {format} dataset. Check the path, or leave the format out"
        if format
        else f"{path} holds no dataset in any of the formats {', '.join(MARKERS)}. Check the path"
    )


def _holds(format: str, path: Path) -> bool:
    try:
        return MARKERS[format](path)
    except PermissionError:
        return False


def _children(path: Path) -> list[Path]:
    try:
        if not path.is_dir() or (path / METADATA).exists() or (path / ".zarray").exists():
            return []
        return sorted(child for child in path.iterdir() if not child.name.startswith("."))
    except PermissionError:
        return []
