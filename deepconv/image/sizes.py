"""Steps that change the size of an image, or of the glyph in it."""

import dataclasses

import jax
import jax.numpy as jnp

from deepconv.image.checks import check_real, check_whole
from deepconv.image.steps import Step

_FAINT = 0.1  # ink below this share of the strongest does not count towards a bounding box


@dataclasses.dataclass(frozen=True)
class Pad(Step):
    """Centres the image in a square of zeros. An odd pixel goes to the bottom and the right.

    Attributes:
        side: The square's size.

    Example:
        >>> Pad(29)(jnp.ones((1, 28, 28, 1))).shape
        (1, 29, 29, 1)
    """

    side: int

    def __post_init__(self) -> None:
        check_whole(self, "side")

    def apply(self, images: jax.Array) -> jax.Array:
        height, width = images.shape[1:3]
        if max(height, width) > self.side:
            raise ValueError(f"{self} is smaller than the {height}x{width} images; use Resize")
        spare = (self.side - height, self.side - width)
        return jnp.pad(images, [(0, 0), *((n // 2, n - n // 2) for n in spare), (0, 0)])


@dataclasses.dataclass(frozen=True)
class Resize(Step):
    """Resizes bilinearly, with antialiasing when shrinking, as Pillow's BILINEAR does.

    Attributes:
        height: The new height.
        width: The new width.
    """

    height: int
    width: int

    def __post_init__(self) -> None:
        check_whole(self, "height", "width")

    def apply(self, images: jax.Array) -> jax.Array:
        shape = (images.shape[0], self.height, self.width, images.shape[-1])
        return jax.image.resize(images, shape, "linear")


@dataclasses.dataclass(frozen=True)
class NormalizeWidth(Step):
    """Stretches or squeezes a character to a fixed width (Ciresan et al., CVPR 2012).

    The character is whatever differs from the colour of the image's corners. Its height is kept,
    and its centre of mass stays as near to its place as the image allows. The paper exempts 1, i,
    l and I by their label, which a test image does not have; here their shape exempts them.

    Attributes:
        pixels: The new width of the character's bounding box.
        narrow: A character is left alone when its ink, with the slant removed, spreads less than
            this many times as far across as down (in standard deviations).
    """

    pixels: int
    narrow: float = 0.3

    exports = False

    def __post_init__(self) -> None:
        check_whole(self, "pixels")
        check_real(self, "narrow")

    def apply(self, images: jax.Array) -> jax.Array:
        if self.pixels > images.shape[2]:
            raise ValueError(
                f"NormalizeWidth.pixels={self.pixels} does not fit images {images.shape[2]} wide; "
                "lower it, or Pad first"
            )
        return jax.vmap(self._normalize)(images)

    def _normalize(self, image: jax.Array) -> jax.Array:
        corners = jnp.stack([image[y, x] for y in (0, -1) for x in (0, -1)])
        background = jnp.median(corners, axis=0)[None, None]
        glyph = image - background
        ink = jnp.abs(glyph).max(axis=-1)
        ink = jnp.where(ink > _FAINT * ink.max(), ink, 0)
        centre, across, down = _moments(ink)

        used = ink.any(axis=0)
        left, right = jnp.argmax(used), len(used) - jnp.argmax(used[::-1])
        factor = self.pixels / (right - left)
        new_left = jnp.round(centre - (centre - left) * factor)
        new_left = jnp.clip(new_left, 0, len(used) - self.pixels)

        # Triangular weights from the old box to the new, widened against aliasing in a squeeze.
        x = jnp.arange(len(used)) + 0.5
        distance = jnp.abs(left + (x[:, None] - new_left) / factor - x[None])
        weights = jnp.maximum(1 - distance * jnp.minimum(factor, 1), 0)
        weights *= ((x > new_left) & (x < new_left + self.pixels))[:, None]
        weights *= ((x > left) & (x < right))[None]
        weights /= jnp.maximum(weights.sum(axis=1, keepdims=True), 1e-6)
        resized = background + jnp.einsum("xj,yjc->yxc", weights, glyph, precision="highest")
        return jnp.where(across > self.narrow**2 * down, resized, image)


def _moments(ink: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns the mean column, the variance across once deslanted, and the variance down."""
    share = ink / jnp.maximum(ink.sum(), 1e-12)
    y, x = jnp.indices(ink.shape) + 0.5
    centre = (share * x).sum()
    y, x = y - (share * y).sum(), x - centre
    down, slant, across = ((share * product).sum() for product in (y * y, x * y, x * x))
    return centre, across - slant**2 / jnp.maximum(down, 1e-6), down
