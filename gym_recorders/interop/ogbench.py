"""Reading OGBench's flat `.npz` files."""

from contextlib import ExitStack

from gym_recorders.interop import foreign
from gym_recorders.interop.containers import npz
from gym_recorders.interop.foreign import ForeignEpisode, Names
from gym_recorders.interop.foreign_columns import stretch
from gym_recorders.spaces.leaves import Keys


class Reader(foreign.Reader):
    """Gives an import the trajectories of an OGBench file. Each ends with its final observation."""

    is_uniform = True

    def __init__(self, source: foreign.Source, files: ExitStack) -> None:
        super().__init__(source, files)
        found = npz.members(self.path, files, self.claims, self.notes)
        self._columns = foreign.by_row(self, {(name,): column for name, column in found.items()})
        self._ends = foreign.flags_of(self._columns.pop(("terminals",)))
        self._edges = foreign.episode_edges(self, self._ends)
        self.count = len(self._edges) - 1
        self.notes += [
            "OGBench's terminals only mark where a trajectory ends, so each counts as truncated",
            "The action beside a final observation leads nowhere. It is left out, as OGBench does",
        ]

    def keys_of(self, names: Names) -> Keys:
        return names if names[0] in ("observations", "actions") else ("infos", *names)

    def episode(self, index: int) -> ForeignEpisode:
        first, stop = self._edges[index : index + 2]
        episode = ForeignEpisode(f"trajectory {index}", max(stop - first - 1, 0), padded=True)
        episode.columns = {
            x: stretch(column, first, stop - first) for x, column in self._columns.items()
        }
        episode.terminated, episode.truncated = False, bool(self._ends[stop - 1 : stop].any())
        return episode
