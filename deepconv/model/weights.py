"""Trees of arrays as safetensors files hold them: flat, and by name."""

from typing import Any

import jax
import numpy as np
import safetensors


def named_arrays(tree: Any) -> dict[str, np.ndarray]:
    """The same as `named`, on the host."""
    return {name: np.asarray(leaf, order="C") for name, leaf in named(tree).items()}


def fill(like: Any, content: bytes) -> Any:
    """The arrays of a safetensors file, in the structure, shapes and types of the tree `like`."""
    stored, wanted = dict(safetensors.deserialize(content)), named(like)
    check_shapes(like, {name: tuple(entry["shape"]) for name, entry in stored.items()})
    arrays = [np.frombuffer(stored[n]["data"], x.dtype).reshape(x.shape) for n, x in wanted.items()]
    return jax.tree.unflatten(jax.tree.structure(like), arrays)


def check_shapes(like: Any, shapes: dict[str, tuple[int, ...]]) -> None:
    """Raises a ValueError unless the named `shapes` are those of the tree `like`."""
    wanted = {name: leaf.shape for name, leaf in named(like).items()}
    for name in sorted(shapes.keys() | wanted.keys()):
        if (found := shapes.get(name, "absent")) != (needed := wanted.get(name, "absent")):
            raise ValueError(
                f"the weights do not fit the net: {name} is {found} in the file, but {needed} in"
                " the net"
            )


def named(tree: Any) -> dict[str, Any]:
    """The leaves of `tree`, under names such as "0/params/conv0/kernel"."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}
