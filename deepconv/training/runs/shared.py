"""What the members of one call have in common."""

from collections.abc import Callable
from typing import Any


class Shared:
    """Traces, examples and probes, made once. They end with the call, as code may then change."""

    def __init__(self) -> None:
        self._made: list[tuple[object, Any]] = []  # a user's settings may have no hash

    def get[T](self, key: object, make: Callable[[], T]) -> T:
        """The result of `make`, the first time that an equal `key` was given."""
        for known, value in self._made:
            if known == key:
                return value
        self._made.append((key, value := make()))
        return value
