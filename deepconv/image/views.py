"""Test-time augmentation: fixed views of an image, whose predictions are averaged."""

import dataclasses

import jax
import jax.numpy as jnp

from deepconv.image.checks import check_batch, check_flag, check_whole, cropped_size
from deepconv.image.filters import blur_like_interpolation
from deepconv.settings import Registered, added


@dataclasses.dataclass(frozen=True, kw_only=True)
class Views(Registered):
    """Test-time views. The first is always the centred, unmirrored one.

    Attributes:
        crop: Size of the square cut from the centre; None keeps the whole image.
        flip: Adds the left-right mirror image of every view.
        shift_pixels: Adds the two views shifted this far along the main diagonal. The border is
            mirrored.
        corners: Adds the four corner crops. With `flip`, these are AlexNet's ten views.
        blur: Blurs every view as much as `Distort`'s interpolation blurs a training image.

    Example:
        >>> Views(crop=24, corners=True, flip=True)(jnp.ones((2, 32, 32, 3))).shape
        (10, 2, 24, 24, 3)
    """

    crop: int | None = None
    flip: bool = False
    shift_pixels: int = 0
    corners: bool = False
    blur: bool = added(False)

    def __post_init__(self) -> None:
        check_flag(self, "flip", "corners", "blur")
        check_whole(self, "shift_pixels", least=0)
        if self.crop is not None:
            check_whole(self, "crop")
        elif self.corners:
            raise ValueError("Views.corners needs a crop to place in each corner; set crop")

    @property
    def count(self) -> int:
        """The number of views."""
        return (1 + 2 * bool(self.shift_pixels) + 4 * self.corners) * (1 + self.flip)

    @property
    def central(self) -> "Views":
        """Only the first view."""
        return Views(crop=self.crop, blur=self.blur)

    def __call__(self, images: jax.Array) -> jax.Array:
        """Turns an NHWC batch into (views, count, new height, new width, channels)."""
        check_batch(images)
        if self.blur:
            images = blur_like_interpolation(images)
        height, width = cropped_size(self.crop, *images.shape[1:3])
        bottom, right = images.shape[1] - height, images.shape[2] - width
        shift = self.shift_pixels
        starts = [(bottom // 2, right // 2)]
        if shift:
            starts += [(bottom // 2 + step, right // 2 + step) for step in (-shift, shift)]
            images = jnp.pad(images, ((0, 0), (shift, shift), (shift, shift), (0, 0)), "reflect")
        if self.corners:
            starts += [(0, 0), (0, right), (bottom, 0), (bottom, right)]
        views = [images[:, shift + y :, shift + x :][:, :height, :width] for y, x in starts]
        if self.flip:
            views += [view[:, :, ::-1] for view in views]
        return jnp.stack(views)
