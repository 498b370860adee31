"""Preprocessing steps and distortions, as flags spell them."""

import ast
import dataclasses
import inspect
from typing import Any

import deepconv as dc


def steps(text: str) -> tuple["dc.image.Step", ...]:
    """Reads preprocessing such as `Resize(32, 32), Histeq`, or `none`. Nothing in it is run."""
    kinds = {kind.__name__.lower(): kind for kind in dc.image.Step.__subclasses__()}
    found = []
    try:
        for item in ast.parse(f"[{text}]", mode="eval").body.elts:  # type: ignore[attr-defined]
            call = item if isinstance(item, ast.Call) else ast.Call(item, [], [])
            if (name := ast.unparse(call.func).lower()) != "none":
                settings = {str(each.arg): _literal(each.value) for each in call.keywords}
                found.append(_step(kinds[name], [*map(_literal, call.args)], settings))
    except (SyntaxError, KeyError, AttributeError):
        known = ", ".join(sorted(kind.__name__ for kind in kinds.values()))
        raise ValueError(
            f"--preprocess={text} is not a list of steps such as 'Resize(32,32),Histeq'. The steps"
            f" are {known}"
        ) from None
    return tuple(found)


def distortions(text: str, default: "dc.image.Distort") -> "dc.image.Distort":
    """Applies changes such as `flip,rotate_degrees=20` to `default`; `none` clears it."""
    names = [field.name for field in dataclasses.fields(default)]
    changes: dict[str, Any] = {}
    for item in filter(None, (item.strip() for item in text.split(","))):
        name, _, value = (part.strip() for part in item.lower().partition("="))
        name = name.replace("-", "_")
        if name == "none":
            default = dc.image.Distort()
        elif name not in names:
            raise ValueError(f"--distort has no {name!r}. Choose from none, {', '.join(names)}")
        elif not value and not isinstance(getattr(default, name), bool):
            raise ValueError(f"--distort needs an amount for {name}: write {name}=NUMBER")
        else:
            changes[name] = _value(value or "true")
    return dataclasses.replace(default, **changes)


def _step(kind: type["dc.image.Step"], values: list[Any], named: dict[str, Any]) -> "dc.image.Step":
    signature = inspect.signature(kind)
    try:
        signature.bind(*values, **named)
    except TypeError as error:
        usage = f"{kind.__name__}({', '.join(signature.parameters)})"
        raise ValueError(f"--preprocess: {error}; the step is {usage}") from None
    return kind(*values, **named)


def _literal(node: ast.expr) -> Any:
    return _value(ast.unparse(node))


def _value(text: str) -> Any:
    """A number or a truth value if `text` spells one, and else the word itself."""
    try:
        return ast.literal_eval(text.capitalize())
    except (ValueError, SyntaxError):
        return text
