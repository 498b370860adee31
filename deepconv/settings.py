"""Settings are frozen dataclasses. This finds their classes by name, and stores them as JSON."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator
from typing import Any

_MOST_DIFFERENCES = 4
_REGISTRY: list[type] = []


class Registered:
    """Base class of what files and flags name: layers, tasks, preprocessing steps and so on."""

    def __init_subclass__(cls) -> None:
        _REGISTRY.append(cls)


def subclasses[T](base: type[T]) -> list[type[T]]:
    """Those that this program has defined, a user's own among them, oldest first."""
    return [kind for kind in _REGISTRY if issubclass(kind, base)]


def kinds[T](base: type[T]) -> dict[str, type[T]]:
    """`subclasses` by name. A name means deepconv's own class, or else the last one defined."""
    return {kind.__name__: kind for kind in sorted(subclasses(base), key=is_built_in)}


def is_built_in(kind: type) -> bool:
    """Whether deepconv defines that very class, and not only one of its bases."""
    return kind.__module__.startswith("deepconv.")


def describe(value: Any) -> Any:
    """`value` as JSON data. A dataclass becomes an object that names its class under "type"."""
    if isinstance(value, tuple | list):
        return [describe(item) for item in value]
    if dataclasses.is_dataclass(value):
        fields = described_fields(value)
        return {"type": type(value).__name__} | {name: describe(v) for name, v in fields.items()}
    value = value.item() if hasattr(value, "item") else value
    # So that 15 and 15.0 identify the same run.
    return int(value) if isinstance(value, float) and value.is_integer() else value


def rebuild(description: Any, base: type = Registered) -> Any:
    """The inverse of `describe`. It builds only registered classes, the outermost under `base`."""
    if isinstance(description, list):
        return tuple(rebuild(item, base) for item in description)
    if not isinstance(description, dict):
        return description
    fields = {name: rebuild(value) for name, value in description.items()}
    name = fields.pop("type")
    known: dict[str, type] = kinds(base)
    if name not in known:
        raise ValueError(
            f"{name!r} is not a setting that deepconv knows. If it is yours, import its file first,"
            " or give --import=FILE"
        )
    return known[name](**fields)


def differences(old: Any, new: Any) -> str:
    """Where two descriptions differ, or nothing. Of many places, only the outermost are spelt."""
    places = sorted(_differing(old, new, ()), key=lambda place: len(place[0]))
    lines = [
        f"{'.'.join(path)}: was {json.dumps(was)}, now {json.dumps(now)}"
        for path, was, now in places[:_MOST_DIFFERENCES]
    ]
    if more := len(places) - len(lines):
        lines.append(f"and {more} more")
    return "; ".join(lines)


def _differing(
    old: Any, new: Any, path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict) and old.get("type") == new.get("type"):
        for name in old | new:
            yield from _differing(old.get(name), new.get(name), (*path, name))
    elif old != new:
        yield path, old, new


def added(default: Any) -> Any:
    """A field for a class that has stored runs. At its default, it is left out of descriptions."""
    return dataclasses.field(default=default, metadata={"added": True})


def described_fields(value: Any) -> dict[str, Any]:
    """The fields of a dataclass, but for `added` ones at their default."""
    return {
        field.name: getattr(value, field.name)
        for field in dataclasses.fields(value)
        if "added" not in field.metadata or getattr(value, field.name) != field.default
    }


def digest(description: Any) -> str:
    """A short hash of a description."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:12]
