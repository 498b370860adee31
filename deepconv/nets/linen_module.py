"""A user's own Flax Linen module as a `Net`."""

import dataclasses
import functools
import inspect
import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax

from deepconv.nets.flax_module import Call, FlaxModule, Visitor, mode_flags
from deepconv.nets.net import Linen, Mode, Variables
from deepconv.signatures import signature_of

if TYPE_CHECKING:
    import flax.linen as nn


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LinenModule(FlaxModule):
    """A Linen module from images to logits. Its own attributes show through, such as `apply`."""

    module: "nn.Module"

    def as_linen(self, mode: Mode) -> Linen:
        import flax.linen as nn

        given = mode_flags(mode.train, _mode_arguments(self.module))

        def logits(module: "nn.Module", images: jax.Array) -> jax.Array:
            with nn.intercept_methods(functools.partial(_pass_mode_on, mode.train)):
                return module(images, **given)

        return self._in_mode(mode.train), logits

    def visit(
        self, visitor: Visitor, variables: Variables, images: jax.Array, key: Any, mode: Mode
    ) -> jax.Array:
        import flax.linen as nn

        def intercept(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            output = method(*args, **kwargs)
            if context.method_name != "__call__" or not context.module.path:
                return output
            return visitor(Call(context.module.path, (*args, *kwargs.values()), output))

        with nn.intercept_methods(intercept):
            return self.forward(variables, images, key, mode)[0]

    def trained_module(self, variables: Variables) -> "nn.Module":
        return self._in_mode(train=False).bind(variables)

    def code(self) -> list[Any]:
        return [self.module]

    def stored(self) -> dict[str, str]:
        return {"module": type(self.module).__name__}

    def _in_mode(self, train: bool) -> "nn.Module":
        """The module with its mode attributes set, unless it takes the mode as an argument."""
        module = self.module
        switches = [name for name, value in vars(module).items() if isinstance(value, bool | None)]
        flags: Any = {} if _mode_arguments(module) else mode_flags(train, switches)
        return module.clone(**flags) if flags else module

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "module"), name)

    def __eq__(self, other: object) -> bool:
        return self.module == (other.module if isinstance(other, LinenModule) else other)

    def __hash__(self) -> int:
        return hash(type(self.module))  # a module that holds a list has no hash

    def __repr__(self) -> str:
        # A module prints its attributes, some of them with an address that differs between runs.
        return " ".join(re.sub(r" at 0x\w+", "", str(self.module)).split())


def _pass_mode_on(
    train: bool, method: Callable[..., Any], args: Any, kwargs: Any, context: Any
) -> Any:
    """Gives the mode to bridged NNX modules, and to those that only `**kwargs` leads to."""
    module, nnx = context.module, sys.modules.get("flax.nnx")
    if context.method_name != "__call__":
        return method(*args, **kwargs)
    if nnx and isinstance(module, nnx.bridge.ToLinen):
        from deepconv.nets.nnx_module import call_in_mode

        own = kwargs.get("nnx_method") or "__call__"
        kwargs = kwargs | {"nnx_method": functools.partial(call_in_mode, train, own)}
    elif _is_open_to_the_mode(module.parent):
        positional = list(signature_of(type(module).__call__).parameters)[1 : 1 + len(args)]
        unset = [name for name in _mode_arguments(module) if vars(module).get(name) is None]
        kwargs = mode_flags(train, {*unset} - {*positional}) | kwargs
    return method(*args, **kwargs)


def _mode_arguments(module: "nn.Module") -> list[str]:
    """Those that `__call__` names: in its signature, or as keys if it takes `**kwargs`."""
    call = inspect.unwrap(type(module).__call__)
    names: list[Any] = list(signature_of(call).parameters)
    if _takes_any_keyword(module):
        names += [text for text in call.__code__.co_consts if isinstance(text, str)]
    return list(mode_flags(True, names))


def _takes_any_keyword(module: "nn.Module") -> bool:
    parameters = signature_of(type(module).__call__).parameters.values()
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def _is_open_to_the_mode(module: Any) -> bool:
    """Whether it and all around it take `**kwargs` but name no mode, as `nn.Sequential` does."""
    if not callable(module) or not _takes_any_keyword(module) or _mode_arguments(module):
        return False
    return not module.path or _is_open_to_the_mode(module.parent)
