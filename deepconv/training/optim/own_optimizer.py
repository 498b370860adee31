"""Fits any optax transformation to the training loop."""

from typing import TYPE_CHECKING, Any

import jax

if TYPE_CHECKING:
    import optax


def adapted(own: "optax.GradientTransformation") -> "optax.GradientTransformationExtraArgs":
    """`own`, but it accepts the loss, and keeps any random keys in its state as plain numbers.

    A typed key cannot become a NumPy array, and so could be neither fetched nor checkpointed.
    """
    import optax

    def update(gradients: Any, state: Any, params: Any, **loss: Any) -> tuple[Any, Any]:
        if any(jax.typeof(leaf).dtype == "uint32" for leaf in jax.tree.leaves(state)):
            state = jax.tree.map(_typed_like, state, jax.eval_shape(own.init, params))
        updates, state = optax.with_extra_args_support(own).update(gradients, state, params, **loss)
        return updates, jax.tree.map(_untyped, state)

    return optax.GradientTransformationExtraArgs(
        lambda params: jax.tree.map(_untyped, own.init(params)),
        update,  # type: ignore[arg-type]
    )


def first_step(own: "optax.GradientTransformation", params: Any) -> tuple[Any, Any]:
    """A step on a made-up loss, whose trace shows all that `own` computes."""
    import optax

    def loss(params: Any) -> jax.Array:
        return optax.tree.norm(params, squared=True) / 2

    transformation = adapted(own)
    state = transformation.init(params)
    return transformation.update(
        params, state, params, value=loss(params), grad=params, value_fn=loss
    )


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _untyped(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def _typed_like(leaf: Any, like: Any) -> Any:
    return jax.random.wrap_key_data(leaf, dtype=like.dtype) if _is_key(like) else leaf
