"""Finding which format a path holds, and where its dataset begins."""

import importlib
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from gym_recorders.errors import DatasetError, needs_extra
from gym_recorders.format.paths import METADATA, PARTS
from gym_recorders.interop.documents import visible
from gym_recorders.interop.problems import refuse_pointer
from gym_recorders.stores.links import may_link

_LEVELS = 5
_SHOWN_NAMES = 8
_MINARI_FILE = "main_data.hdf5"


def _starts_with(path: Path, magic: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(magic)) == magic


def _zip_names(path: Path) -> list[str] | None:
    """Returns None for a zip that is cut short, and nothing for a file of another kind."""
    if not _starts_with(path, b"PK"):
        return []
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except zipfile.BadZipFile:
        return None


def _zip_has(path: Path, suffix: str, member: str) -> bool:
    names = _zip_names(path)
    # One that is cut short goes by its suffix, and its reader says what is wrong.
    return path.suffix == suffix if names is None else any(x.endswith(member) for x in names)


def _hdf5_names(path: Path) -> list[str] | None:
    """Returns None for HDF5 that is cut short, and nothing for a file of another kind."""
    # Only its suffix tells of a file that begins with a block of its user's.
    has_suffix = path.suffix in (".h5", ".hdf5") and path.is_file()
    if path.name == _MINARI_FILE or not (has_suffix or _starts_with(path, b"\x89HDF")):
        return []
    with needs_extra("robomimic"):
        import h5py
    try:
        with h5py.File(path, "r") as file:
            return list(file)
    except (OSError, RuntimeError):
        return None if _starts_with(path, b"\x89HDF") else []


def _is_robomimic(path: Path) -> bool:
    names = _hdf5_names(path)
    return names is None or "data" in names


def _is_flat(path: Path) -> bool:
    names = {x.removesuffix(".npy") for x in _hdf5_names(path) or _zip_names(path) or ()}
    return {"observations", "actions", "terminals"} <= names


def _is_ogbench(path: Path) -> bool:
    """Its last row of an episode is no step, where D4RL's is, so any array of D4RL rules it out."""
    of_d4rl = {"rewards.npy", "timeouts.npy", "next_observations.npy"}
    return _is_flat(path) and path.suffix == ".npz" and not of_d4rl & set(_zip_names(path) or ())


def _is_minari(path: Path) -> bool:
    has_episodes = (path / "0" / "metadata.json").is_file()
    return (path / _MINARI_FILE).is_file() or (has_episodes and (path / "metadata.json").is_file())


def _is_imitation(path: Path) -> bool:
    is_folder = (path / "state.json").is_file() and (path / "dataset_info.json").is_file()
    return is_folder or _zip_has(path, ".npz", "acts.npy")


def _is_rlds(path: Path) -> bool:
    return (path / "features.json").is_file() or bool(visible(path.glob("*.tfrecord-*")))


def _is_diffusion_policy(path: Path) -> bool:
    is_folder = (path / "meta" / "episode_ends").is_dir()
    return is_folder or _zip_has(path, ".zip", "meta/episode_ends/.zarray")


def aloha_files(path: Path) -> list[Path]:
    """Returns a folder's `episode_N.hdf5`, in the order of their numbers."""
    matches = {x: re.fullmatch(r"episode_([0-9]+)\.(hdf5|h5)", x.name) for x in _children(path)}
    return [x for _, x in sorted((int(match[1]), x) for x, match in matches.items() if match)]


def _is_aloha(path: Path) -> bool:
    return any({"action", "observations"} <= set(_hdf5_names(x) or ()) for x in aloha_files(path))


MARKERS: dict[str, Callable[[Path], bool]] = {
    "minari": _is_minari,
    "robomimic": _is_robomimic,
    "lerobot": lambda path: (path / "meta" / "info.json").is_file(),
    "rlds": _is_rlds,
    "imitation": _is_imitation,
    "diffusion-policy": _is_diffusion_policy,
    "d4rl": lambda path: _is_flat(path) and not _is_ogbench(path),
    "ogbench": _is_ogbench,
    "maniskill": lambda path: any(x.startswith("traj_") for x in _hdf5_names(path) or ()),
    "aloha": _is_aloha,
}


def module_of(format: str) -> ModuleType:
    """Returns the module with a format's `Reader`, and its `write` if it can be exported."""
    name = "imitation_files" if format == "imitation" else format.replace("-", "_")
    with needs_extra(format):
        return importlib.import_module(f"{__package__}.{name}")


def locate(path: Path, format: str | None) -> tuple[str, Path]:
    """Returns the one dataset that is at a path, below it or around it, and its format."""
    if not path.exists():
        raise FileNotFoundError(f"There is nothing to import at {path}")
    if path.suffix in (".pkl", ".pickle") and path.is_file():
        raise DatasetError(
            f"{path} is a pickle, which can run code, so it is not read. "
            "If you trust it, load it yourself, and write its episodes with DatasetWriter or "
            "imitation"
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
    for file in [path, *_children(path)]:
        refuse_pointer(file)
    if format in ("d4rl", "ogbench") and _is_flat(path) and _zip_names(path):
        return format, path  # these differ only in what their rows mean
    if format and None in (_hdf5_names(path), _zip_names(path)):
        return format, path  # its reader will say what is wrong
    raise DatasetError(
        f"{path} holds no {format} dataset: {_described(path)}. Check the path, or leave the "
        "format out"
        if format
        else f"{path} holds no dataset in any of the formats {', '.join(MARKERS)}: "
        f"{_described(path)}. Check the path, or write the episodes with DatasetWriter"
    )


def refuse_links(named: Path, found: Path) -> None:
    """Raises if a file of the dataset that was `found` links to outside what the user `named`."""
    source = named if found.is_relative_to(named) else found
    if found.is_dir():
        waiting = [found]
    else:  # ManiSkill has a JSON file beside it
        waiting = [x for x in (found, found.with_suffix(".json")) if x != named]
        source = source if source.is_dir() else source.parent
    seen = set()
    while waiting:
        path = waiting.pop()
        if (path.is_symlink() or path == found) and not may_link(source, path):
            raise DatasetError(
                f"{path} links to outside {source}, and is not followed. If you trust it, copy the "
                "dataset with `cp -rL`"
            )
        if path.is_dir() and (real := path.resolve()) not in seen:
            seen.add(real)
            waiting += path.iterdir()


def _described(path: Path) -> str:
    for kind, names in [
        ("a folder", [child.name for child in _children(path)]),
        ("an HDF5 file", _hdf5_names(path)),
        ("a zip file", _zip_names(path)),
    ]:
        if names:
            more = f" and {len(names) - _SHOWN_NAMES} more" if len(names) > _SHOWN_NAMES else ""
            advice = ". Unpack it first" if path.suffix == ".zip" else ""
            return f"it is {kind} with {', '.join(names[:_SHOWN_NAMES])}{more}{advice}"
    return "it is an empty folder" if path.is_dir() else "it is neither HDF5 nor a zip file"


def _holds(format: str, path: Path) -> bool:
    try:
        return MARKERS[format](path)
    except PermissionError:
        return False


def _children(path: Path) -> list[Path]:
    try:
        if not path.is_dir() or (path / METADATA).exists() or (path / ".zarray").exists():
            return []
        return visible(path.iterdir())
    except PermissionError:
        return []
