"""Trees of arrays as safetensors files hold them: flat, and by name."""

from typing import Any

import jax
import numpy as np
import safetensors


def named_arrays(tree: Any) -> dict[str, np.ndarray]:
    """The leaves of `tree`, under names such as "0/params/conv0/kernel"."""
    return {name: np.asarray(leaf, order="C") for name, leaf in _named(tree).items()}


def fill(like: Any, content: bytes) -> Any:
    """The arrays of a safetensors file, in the structure, shapes and types of the tree `like`."""
    stored, wanted = dict(safetensors.deserialize(content)), _named(like)
    for name in sorted(stored.keys() | wanted.keys()):
        found = tuple(stored[name]["shape"]) if name in stored else "absent"
        needed = wanted[name].shape if name in wanted else "absent"
        if found != needed:
            raise ValueError(
                f"the weights do not fit the net: {name} is {found} in the file, but {needed} in"
                " the net"
            )
    arrays = [np.frombuffer(stored[n]["data"], x.dtype).reshape(x.shape) for n, x in wanted.items()]
    return jax.tree.unflatten(jax.tree.structure(like), arrays)


def _named(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}
