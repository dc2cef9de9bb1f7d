"""Read one TOML table into a dataclass, with errors that name the key."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import fields
from datetime import timedelta
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar

from pydantic import PlainValidator, TypeAdapter, ValidationError

from rvfldl_dask._errors import InputError

T = TypeVar("T")

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_LONGEST = timedelta(days=36500)


def _duration(value: Any) -> timedelta:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw]?)", str(value).strip())
    if not match:
        raise ValueError(f'must be seconds or a duration such as "90s", "15m", "6h" or "7d", not {value!r}')
    unit = timedelta(**{_UNITS[match[2] or "s"]: 1})
    if float(match[1]) > _LONGEST / unit:
        raise ValueError(f"must be at most {_LONGEST.days} days, not {value!r}")
    return unit * float(match[1])


Duration = Annotated[timedelta, PlainValidator(_duration)]


def keys_of(*kinds: Any) -> list[str]:
    """The keys that these dataclasses take."""
    return [field.name for kind in kinds for field in fields(kind)]


def require_known(table: Iterable[str], known: list[str], where: str, noun: str = "key") -> None:
    """Refuse the first key that is not in `known`, and suggest the nearest that is."""
    for key in table:
        if key not in known:
            near = get_close_matches(key, known, n=1)
            hint = f"did you mean {near[0]!r}?" if near else f"the {noun}s are {', '.join(sorted(known))}"
            raise InputError(f"unknown {noun} {key!r} in {where}; {hint}")


def read_table(kind: type[T], table: Mapping[str, Any], where: str, **ready: Any) -> T:
    """Build `kind` from its keys in `table`. `ready` holds fields that the caller has read already."""
    values = {key: table[key] for key in keys_of(kind) if key in table and key not in ready}
    for field in fields(kind):  # type: ignore[arg-type]
        if field.name in values:
            values[field.name] = _read_value(field.type, values[field.name], f"{where} {field.name}")
    try:
        return kind(**values, **ready)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _read_value(annotation: Any, value: Any, where: str) -> Any:
    if isinstance(value, dict) and annotation == dict[str, Any]:
        return value
    try:
        # Strict JSON mode takes an array for a tuple and 1 for 1.0, but neither "1" nor true for a number.
        return TypeAdapter(annotation).validate_json(json.dumps(value, default=str), strict=True)
    except ValidationError as error:
        problems = [problem["msg"].removeprefix("Value error, ") for problem in error.errors()]
        if not problems[0].startswith("Input should be "):
            raise InputError(f"{where}: {problems[0]}") from None
        allowed = " or ".join(dict.fromkeys(text.removeprefix("Input should be ") for text in problems))
        # A table or an array in the wrong place may hold credentials.
        given = "" if isinstance(value, dict | list) else f", not {value!r}"
        raise InputError(f"{where} must be {allowed}{given}") from None
