"""Holds some layers in evaluation mode during training, so that they use stored statistics."""

import contextlib
import contextvars
from collections.abc import Callable, Collection, Iterator
from typing import Any

from deepconv.nets.flax_module import mode_flags
from deepconv.signatures import signature_of

_HELD: contextvars.ContextVar[Collection[str]] = contextvars.ContextVar("held", default=())


@contextlib.contextmanager
def evaluating(paths: Collection[str]) -> Iterator[None]:
    """A context in which the layers or submodules at `paths`, such as "block/norm0", are held."""
    import flax.linen as nn

    token = _HELD.set(paths)
    try:
        with nn.intercept_methods(_hold):
            yield
    finally:
        _HELD.reset(token)


def is_held(path: tuple[Any, ...]) -> bool:
    """Whether the submodule at `path` is."""
    return "/".join(map(str, path)) in _HELD.get()


def _hold(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    """Switches a Linen module, or a layer's `Scope`, whether its mode is attribute or argument."""
    module = context.module
    if context.method_name != "__call__" or not (module.path and is_held(module.path)):
        return method(*args, **kwargs)
    attributes = mode_flags(False, [name for name, x in vars(module).items() if x is not None])
    vars(module).update(attributes)  # a bound module is a copy, for this pass alone
    return call_evaluating(method, type(module), args, kwargs, attributes)


def call_evaluating(
    method: Callable[..., Any], kind: type, args: Any, kwargs: Any, settled: Collection[str] = ()
) -> Any:
    """Calls `method`, a bound `kind.__call__`, with every mode argument but the `settled` off."""
    call = signature_of(kind.__call__).bind(None, *args, **kwargs)
    call.apply_defaults()
    call.arguments.update(mode_flags(False, call.arguments.keys() - settled))
    return method(*call.args[1:], **call.kwargs)
