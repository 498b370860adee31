"""Reading images at arbitrary positions."""

from typing import Literal, get_args

import jax
import jax.numpy as jnp

from deepconv.image.checks import check_batch

Border = Literal["edge", "mirror", "zero", "wrap"]


def check_border(border: str) -> None:
    """Refuses an unknown border."""
    if border not in get_args(Border):
        raise ValueError(f"border must be one of {get_args(Border)}, got {border!r}")


def warp(
    images: jax.Array,
    rows: jax.Array,
    columns: jax.Array,
    *,
    border: Border = "edge",
    nearest: bool = False,
) -> jax.Array:
    """Resamples all the channels of each image at the given positions.

    Args:
        images: Floats, (count, height, width, channels).
        rows: The row that each output pixel reads, (count, new height, new width). Whole numbers
            are pixel centres.
        columns: Likewise, the column.
        border: What lies outside `abc`: "edge" is `aa|abc`, "mirror" `cb|abc`, "zero" `00|abc`
            and "wrap" `bc|abc`.
        nearest: Takes the nearest pixel instead of interpolating bilinearly.

    Returns:
        (count, new height, new width, channels).

    Example:
        >>> image = jnp.array([0.0, 1.0]).reshape(1, 1, 2, 1)
        >>> warp(image, jnp.zeros((1, 1, 1)), jnp.full((1, 1, 1), 0.25)).item()
        0.25
    """
    check_batch(images)
    check_border(border)
    if nearest:
        return _read(images, _nearest(rows), _nearest(columns), border)
    top, left = jnp.floor(rows), jnp.floor(columns)
    down, right = (rows - top)[..., None], (columns - left)[..., None]
    top, left = top.astype(jnp.int32), left.astype(jnp.int32)

    def along(row: jax.Array) -> jax.Array:
        first = _read(images, row, left, border)
        return first + right * (_read(images, row, left + 1, border) - first)

    upper = along(top)
    return (upper + down * (along(top + 1) - upper)).astype(images.dtype)


def warp_masks(masks: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    """Resamples class masks without mixing classes.

    Args:
        masks: Integers, (count, height, width).
        rows: As for `warp`.
        columns: As for `warp`.

    Returns:
        int32 (count, new height, new width), with -1 ("ignore") where the position is outside.
    """
    if masks.ndim != 3 or jnp.issubdtype(masks.dtype, jnp.floating):
        raise ValueError(
            f"masks must be integers of shape (count, height, width), got {masks.dtype} "
            f"{masks.shape}; give one class index per pixel"
        )
    raised = masks.astype(jnp.int32)[..., None] + 1  # so that the zero border becomes -1
    return _read(raised, _nearest(rows), _nearest(columns), "zero")[..., 0] - 1


def _nearest(positions: jax.Array) -> jax.Array:
    # Rounding halves to even would repeat and skip pixels under a shift of one half.
    return jnp.floor(positions + 0.5).astype(jnp.int32)


def _fold(index: jax.Array, size: int, border: Border) -> jax.Array:
    if border == "wrap":
        return index % size
    if border == "mirror" and size > 1:
        last = size - 1
        return last - jnp.abs(jax.lax.rem(jnp.abs(index), jnp.int32(2 * last)) - last)
    return jnp.clip(index, 0, size - 1)


def _read(images: jax.Array, rows: jax.Array, columns: jax.Array, border: Border) -> jax.Array:
    count, height, width, channels = images.shape
    inner_rows, inner_columns = _fold(rows, height, border), _fold(columns, width, border)
    values = jax.vmap(
        lambda pixels, index: pixels.at[index].get(
            mode="promise_in_bounds", wrap_negative_indices=False
        )
    )(images.reshape(count, height * width, channels), inner_rows * width + inner_columns)
    if border == "zero":
        inside = (inner_rows == rows) & (inner_columns == columns)
        return jnp.where(inside[..., None], values, 0)
    return values
