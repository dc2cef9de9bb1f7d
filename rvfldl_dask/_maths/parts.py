"""Frozen dataclasses that make up a saved model, and their conversion to JSON and arrays.

A part's stored name and its field names are the file format: rename neither, and give a field added
later a default.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from rvfldl_dask._errors import StorageError

Array = NDArray[Any]
_Class = TypeVar("_Class", bound=type)

_CLASSES: dict[str, type] = {}
_NAMES: dict[type, str] = {}


def stored(name: str) -> Callable[[_Class], _Class]:
    """Let a dataclass be saved under `name`.

    Its fields may hold arrays, None, numbers, text, other stored parts, and tuples or dicts of those.
    """

    def register(cls: _Class) -> _Class:
        _CLASSES[name], _NAMES[cls] = cls, name
        cls.__sizeof__ = _size  # type: ignore[assignment]  # Dask places and spills results by it
        return cls

    return register


def _size(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    if type(value) in _NAMES:
        value = tuple(vars(value).values())
    return sum(map(_size, value)) if isinstance(value, tuple) else 0


def flatten(value: Any, arrays: dict[str, Array], path: str = "") -> Any:
    """Return `value` as a JSON tree, moving its arrays into `arrays`."""

    def children(items: Any) -> dict[str, Any]:
        return {key: flatten(item, arrays, f"{path}.{key}".lstrip(".")) for key, item in items}

    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return {"objects": flatten(value.tolist(), arrays, path)}
        arrays[path] = value
        return {"array": path}
    if type(value) in _NAMES:
        items = ((field.name, getattr(value, field.name)) for field in fields(value))
        return {"part": _NAMES[type(value)], "fields": children(items)}
    if isinstance(value, tuple | list):
        return list(children(enumerate(value)).values())
    if isinstance(value, dict):
        return {"pairs": flatten(list(value.items()), arrays, path)}
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise StorageError(f"{path} holds a {type(value).__name__}, which a model file cannot store")


def _find(name: str) -> type:
    # Some parts live in modules that are slow to import, and so are imported only when needed.
    for module in iter_modules([str(Path(__file__).parent)]):
        if name in _CLASSES:
            break
        import_module(f"{__package__}.{module.name}")
    if name not in _CLASSES:
        raise StorageError(f"the model has a part of unknown kind {name!r}; upgrade rvfldl-dask")
    return _CLASSES[name]


def rebuild(tree: Any, arrays: Mapping[str, Array]) -> Any:
    """Undo `flatten`. Only classes marked `stored` are ever built."""
    match tree:
        case list():
            return tuple(rebuild(item, arrays) for item in tree)
        case {"array": name}:
            return arrays[name]
        case {"objects": items}:
            return np.array(rebuild(items, arrays), dtype=object)
        case {"pairs": pairs}:
            return dict(rebuild(pairs, arrays))
        case {"float": text}:
            return float(text)
        case {"part": name, "fields": values}:
            return _find(name)(**{key: rebuild(item, arrays) for key, item in values.items()})
    return tree
