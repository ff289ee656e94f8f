"""What a wrapper does around the calls to its env."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Hooks(NamedTuple):
    """A wrapper's own work, which `EnvWrapper` calls around the env's methods."""

    before_reset: Callable[[Any, Any], None]
    after_reset: Callable[[Any, Any], None]
    before_step: Callable[[Any], None]
    after_step: Callable[[Any, Any, Any, Any, Any], None]
    before_close: Callable[[], None] | None = None
