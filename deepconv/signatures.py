"""The signatures of a user's own functions and classes."""

import annotationlib
import inspect
from collections.abc import Callable
from typing import Any


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Unlike `inspect.signature`, it allows annotations whose names only a type checker imports.

    Example:
        >>> def forward(x: NeverImported, train: bool): ...
        >>> list(signature_of(forward).parameters)
        ['x', 'train']
    """
    return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
