"""The run that an episode was first recorded in. A copy's episodes keep theirs."""

from __future__ import annotations

from typing import Any, NamedTuple, Self


class Run(NamedTuple):
    """What holds for all episodes of one writer.

    Attributes:
        name: That of its part.
        salt: What its episodes are split by.
        rounded: The columns whose floats were rounded to fit their spaces.
    """

    name: str
    salt: str
    env_spec: Any
    env_spaces: dict[str, str] | None
    render_fps: float | None
    rounded: list[str]

    @classmethod
    def from_json(cls, document: Any) -> Self:
        run = cls(**document)
        kinds = (str, str, object, dict | None, int | float | None, list)
        if not all(map(isinstance, run, kinds)):
            raise ValueError("its runs cannot be right")
        return run
