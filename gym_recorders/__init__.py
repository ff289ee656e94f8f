"""Record Gymnasium vector envs into Zarr, exactly and fast, and feed training from them."""

import lazy_loader

__version__ = "0.3.0"

# `__init__.pyi` says where each name is. Its module is imported when the name is first used.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("augment", "interop")]
