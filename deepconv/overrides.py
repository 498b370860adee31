"""Changes settings, which are nested frozen dataclasses, by text such as `optimizer.rate=0.1`.

Nothing in the text is run. It holds only literals, network notation, and the names of those
classes that a field can take.
"""

import ast
import contextlib
import dataclasses
import re
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any, Literal

import deepconv as dc
from deepconv import settings
from deepconv.signatures import signature_of


class NoSuchSetting(ValueError):
    """An override names a field, or a kind of layer or step, that the settings do not have."""


def apply[Setting](setting: Setting, override: str) -> Setting:
    """`setting` with one thing changed.

    Args:
        setting: A frozen dataclass, such as a recipe.
        override: `NAME=VALUE`, or `NAME` alone to turn something on. Dots lead to inner fields.
            After a dot, the name of a class stands for each of its instances in there.

    Example:
        >>> recipe = dc.Recipe("8C3-MP2-8C3-MP2-10N")
        >>> apply(recipe, "optimizer=SGD(0.1)").optimizer.rate
        0.1
        >>> apply(recipe, "net.MaxPool.window=3").net
        parse('8C3-MP3-8C3-MP3-10N')
    """
    path = name_of(override).split(".")
    _, equals, text = override.partition("=")
    try:
        if path[0] not in _fields(setting):
            raise _missing(setting, path[0])
        return _changed(setting, path, text.strip() if equals else None, Any, "")
    except TypeError as error:
        raise ValueError(f"{override} is of the wrong type: {error}") from None


def name_of(override: str) -> str:
    """What an override changes, in one spelling."""
    return override.partition("=")[0].strip().lower().replace("-", "_")


def split(text: str) -> list[str]:
    """Cuts `text` at the commas that lie outside brackets."""
    items, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items if item.strip()]


def read(text: str, annotation: Any, name: str, old: Any = None) -> Any:
    """The value of type `annotation` that `text` spells, for the setting called `name`.

    If the annotation is `Any`, the value is of the same kind as the `old` one.
    """
    choices = _choices(_base(old) if annotation is Any and old is not None else annotation)
    classes = tuple(typing.get_origin(choice) or choice for choice in choices)
    if text.lower() == "none" and types.NoneType in classes:
        return None
    value = _literal(text)
    for choice, kind in zip(choices, classes, strict=True):
        if kind in (tuple, Sequence) and not (type(value) is int and int in classes):
            (item, *_), inner = typing.get_args(choice) or (Any,), _unbracketed(text)
            return tuple(read(each, item, name) for each in split(inner) if each.lower() != "none")
    if Any in classes or type(value) in classes or (type(value) is int and float in classes):
        return value
    if str in classes:
        return text
    if isinstance(value, str) and {dc.nets.Net, dc.nets.Network} & set(classes):
        return dc.nets.parse(value)
    bases = [kind for kind in classes if isinstance(kind, type) and dataclasses.is_dataclass(kind)]
    if bases and isinstance(value, str):
        return _built(value, bases, name)
    wanted = f"a value of type {classes[0].__name__}" if old is None else f"a value like {old!r}"
    if fields := _fields(old):
        wanted += f"; or change one field, as in {name}.{next(iter(fields))}=VALUE"
    raise ValueError(f"{name}={text} is of the wrong type: it needs {wanted}")


def _changed(old: Any, path: list[str], text: str | None, annotation: Any, name: str) -> Any:
    if not path:
        if text is None and not isinstance(old, bool):
            raise ValueError(f"{name} needs a value: write {name}=VALUE")
        return read("true" if text is None else text, annotation, name, old)
    first, *rest = path
    name = f"{name}.{first}".lstrip(".")
    if field := _fields(old).get(first):
        inner = getattr(old, field.name)
        new = _changed(inner, rest, text, _annotation(type(old), field), name)
        return _replaced(old, {field.name: new})
    found = []

    def change(instance: Any) -> Any:
        found.append(instance)
        return _changed(instance, rest, text, _base(instance), name)

    new = _map_instances(old, first, change)
    if not found:
        raise _missing(old, first)
    return new


def _map_instances(value: Any, class_name: str, change: Callable[[Any], Any]) -> Any:
    """`value`, with `change` applied to every dataclass in it that is of the named class."""
    if type(value) is tuple:
        return tuple(_map_instances(item, class_name, change) for item in value)
    if not dataclasses.is_dataclass(value):
        return value
    if class_name in (kind.__name__.lower() for kind in type(value).__mro__):
        return change(value)
    held = {field.name: getattr(value, field.name) for field in _fields(value).values()}
    return _replaced(value, {n: _map_instances(v, class_name, change) for n, v in held.items()})


def _replaced(old: Any, changes: dict[str, Any]) -> Any:
    new = dataclasses.replace(old, **changes)
    if isinstance(old, dc.nets.Layer) and new != old and str(new) == str(old):
        raise ValueError(
            f"{old} does not spell {', '.join(changes)}, so a run and a saved model would lose it;"
            f" add it to the `spelling` or the `options` of {type(old).__name__}"
        )
    return new


def _built(text: str, bases: list[type], name: str) -> Any:
    """The dataclass that `text` spells: as `Name`, as `Name(1, field=2)`, or as a layer."""
    kinds: dict[str, type] = {}
    for base in bases:
        kinds |= {base.__name__: base} | settings.kinds(base)
    call = re.fullmatch(r"(\w+)\s*(?:\((.*)\))?", text, re.DOTALL)
    kind = call and {key.lower(): kind for key, kind in kinds.items()}.get(call[1].lower())
    if call and kind:
        return _called(kind, split(call[2] or ""), name)
    if dc.nets.Layer in bases and len(layers := dc.nets.parse(text).layers) == 1:
        return layers[0]
    known = ", ".join(sorted(key for key in kinds if not key.startswith("_")))
    raise ValueError(f"{name} cannot be {text!r}. Write NAME or NAME(VALUE, ...), with: {known}")


def _called(kind: type, arguments: list[str], name: str) -> Any:
    keywords = [re.fullmatch(r"(\w+)\s*=\s*(.*)", each, re.DOTALL) for each in arguments]
    positional = [each for each, keyword in zip(arguments, keywords, strict=True) if not keyword]
    signature, fields = signature_of(kind), _fields(kind)
    try:
        texts = signature.bind(*positional, **{k[1]: k[2] for k in keywords if k}).arguments
        annotations = {key: _annotation(kind, fields[key.lower()]) for key in texts}
        return kind(**{key: read(text, annotations[key], key) for key, text in texts.items()})
    except TypeError as error:
        usage = f"{kind.__name__}({', '.join(signature.parameters)})"
        noun = _base(kind).__name__.lower()
        raise ValueError(f"{name}: {error}; the {noun} is {usage}") from None


def _literal(text: str) -> Any:
    """A number, a truth value or quoted text if `text` spells one, and else the word itself."""
    with contextlib.suppress(ValueError, SyntaxError):
        is_word = text.lower() in ("true", "false", "none")
        return ast.literal_eval(text.capitalize() if is_word else text)
    return text


def _unbracketed(text: str) -> str:
    return text[1:-1] if text.startswith(("(", "[")) and text.endswith((")", "]")) else text


def _fields(setting: Any) -> dict[str, dataclasses.Field[Any]]:
    fields = dataclasses.fields(setting) if dataclasses.is_dataclass(setting) else ()
    return {field.name.lower(): field for field in fields if field.init}


def _annotation(kind: type, field: dataclasses.Field[Any]) -> Any:
    """The field's type; `Any` if that is written with a name that only a type checker sees."""
    with contextlib.suppress(NameError):
        return typing.get_type_hints(kind)[field.name]
    return Any if isinstance(field.type, str) else field.type


def _choices(annotation: Any) -> list[Any]:
    """The members of a union, with `Literal["a", "b"]` as `str`."""
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return [choice for each in inner for choice in _choices(each)]
    return [*map(type, inner)] if origin is Literal else [annotation]


def _base(setting: Any) -> type:
    """The most general dataclass that a value or a class is one of, such as `Optimizer`."""
    kind = setting if isinstance(setting, type) else type(setting)
    return next(filter(dataclasses.is_dataclass, reversed(kind.__mro__)), kind)


def _missing(setting: Any, name: str) -> NoSuchSetting:
    items = setting.layers if isinstance(setting, dc.nets.Network) else setting
    classes = [type(item).__name__ for item in items] if type(items) is tuple else []
    known = ", ".join(dict.fromkeys([*_fields(setting), *classes])) or "none"
    return NoSuchSetting(f"{type(setting).__name__} has no {name!r}. It has: {known}")
