"""Matrix products that multiply in the input's type and add in float32."""

import jax
import jax.numpy as jnp

from deepconv.backend import steps
from deepconv.backend.fusion import apply
from deepconv.ops.checks import as_floats


def dense(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """`x @ kernel`, with products in the type of `x` and sums in float32.

    Args:
        x: (..., inputs), floating point.
        kernel: (inputs, outputs). Its gradient has its own type.

    Returns:
        (..., outputs), of the type of `x`.
    """
    x, kernel = as_floats(x), jnp.asarray(kernel)
    if kernel.ndim != 2 or x.shape[-1:] != kernel.shape[:1]:
        raise ValueError(f"kernel of shape {kernel.shape} does not fit x of shape {x.shape}.")
    return apply(MatrixProduct(), x, kernel)


class MatrixProduct(steps.Product):
    def __call__(self, x: jax.Array, /, *parameters: jax.Array) -> jax.Array:
        (kernel,), sums = parameters, jnp.promote_types(x.dtype, jnp.float32)
        multiply = jnp.dot if kernel.ndim == 2 else jnp.matmul
        return multiply(x, kernel.astype(x.dtype), preferred_element_type=sums).astype(x.dtype)
