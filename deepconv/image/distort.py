"""Data augmentation: random distortions of the training images."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

from deepconv import settings
from deepconv.image import elastic
from deepconv.image.checks import check_batch, check_flag, check_real, check_whole, cropped_size
from deepconv.image.resample import Border, check_border, warp, warp_masks

# Uniform numbers in [0, 1) for each distortion in use, (count, how many it takes).
_Samples = dict[str, jax.Array]

_WHOLE_PIXEL = {"shift_pixels", "crop", "flip", "flip_vertical", "quarter_turns"}
_SUBPIXEL = {"translate", "rotate_degrees", "scale", "shear_degrees", "elastic_alpha"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Distort:
    """Distortions drawn afresh for each image, and applied in one resampling.

    Each amount is uniform between minus and plus the setting. Values are not clipped, so that
    preprocessed, signed channels can be distorted too.

    Attributes:
        translate: Shift along each axis, as a share of the output's size.
        shift_pixels: Shift along each axis by whole pixels, which does not blur.
        rotate_degrees: Rotation about the centre.
        scale: Each axis is stretched by its own factor, within 1 ± scale.
        shear_degrees: Horizontal shear.
        elastic_alpha: Strength of the elastic distortion; see `elastic_field`.
        elastic_sigma: Its smoothness, in pixels.
        flip: Mirrors half of the images left to right.
        flip_vertical: Mirrors half of the images top to bottom.
        quarter_turns: Turns by 0, 90, 180 or 270 degrees. The output must be square.
        crop: Size of a square output, cut at a random whole-pixel position.
        border: What lies outside the image; see `warp`.
        cutout: Size of a square, centred on a random pixel, filled with the image's mean colour.
        brightness: Added to every value.
        contrast: Differences from the image's mean are multiplied by a factor within 1 ± contrast.
        colour_noise: Standard deviation of AlexNet's noise (0.1 there): each principal component
            of the batch's colours is added, times its eigenvalue, times a normal number.
        channel_jitter: Each channel gets a contrast of its own, within 1 ± channel_jitter, and
            moves by up to this share of its standard deviation, as between stains or scanners.

    Example:
        >>> distort = Distort(rotate_degrees=15, crop=24, flip=True)
        >>> distort(jax.random.key(0), jnp.ones((8, 32, 32, 3))).shape
        (8, 24, 24, 3)
    """

    translate: float = 0.0
    shift_pixels: int = 0
    rotate_degrees: float = 0.0
    scale: float = 0.0
    shear_degrees: float = 0.0
    elastic_alpha: float = 0.0
    elastic_sigma: float = 6.0
    flip: bool = False
    flip_vertical: bool = False
    quarter_turns: bool = False
    crop: int | None = None
    border: Border = "edge"
    cutout: int = 0
    brightness: float = 0.0
    contrast: float = 0.0
    colour_noise: float = 0.0
    channel_jitter: float = settings.added(0.0)

    def __post_init__(self) -> None:
        check_real(self, "translate", "scale", "contrast", "brightness", "channel_jitter", below=1)
        check_real(self, "shear_degrees", below=90)
        check_real(self, "rotate_degrees", "elastic_alpha", "colour_noise")
        check_real(self, "elastic_sigma", positive=True)
        check_whole(self, "shift_pixels", "cutout", least=0)
        check_flag(self, "flip", "flip_vertical", "quarter_turns")
        check_border(self.border)
        if self.crop is not None:
            check_whole(self, "crop")

    def __repr__(self) -> str:
        changed = (f.name for f in dataclasses.fields(self) if getattr(self, f.name) != f.default)
        return f"Distort({', '.join(f'{name}={getattr(self, name)!r}' for name in changed)})"

    def __call__(self, key: jax.Array, images: jax.Array) -> jax.Array:
        """Distorts a float batch, (count, height, width, channels)."""
        return self._apply(key, images)[0]

    def with_masks(
        self, key: jax.Array, images: jax.Array, masks: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Distorts images as `self(key, images)` does, and moves their masks with them.

        Args:
            key: Random key.
            images: Floats, (count, height, width, channels).
            masks: Class indices, (count, height, width).

        Returns:
            The images, and int32 masks that hold -1 wherever the source lies outside the image.
        """
        if masks.shape != images.shape[:3]:
            raise ValueError(
                f"masks must have shape {images.shape[:3]}, one class per pixel, got {masks.shape}"
            )
        images, positions = self._apply(key, images)
        return images, warp_masks(masks, *positions) if positions else jnp.asarray(masks, jnp.int32)

    def _apply(
        self, key: jax.Array, images: jax.Array
    ) -> tuple[jax.Array, tuple[jax.Array, jax.Array] | None]:
        check_batch(images)
        images = jnp.asarray(images)
        samples = self._sample(key, images.shape)
        positions = None
        if samples.keys() & (_WHOLE_PIXEL | _SUBPIXEL):
            positions = self._positions(samples, images.shape)
            nearest = not samples.keys() & _SUBPIXEL
            images = warp(images, *positions, border=self.border, nearest=nearest)
        recoloured = self._recolour(samples, images)
        if self.cutout:
            recoloured = _cut_out(samples["cutout"], recoloured, self.cutout)
        return recoloured.astype(images.dtype), positions

    def _sample(self, key: jax.Array, shape: tuple[int, ...]) -> _Samples:
        """Makes one call to the generator, because each costs several kernel launches."""
        count, height, width, channels = shape
        size = cropped_size(self.crop, height, width)
        needs = {
            **dict.fromkeys(["flip", "flip_vertical", "quarter_turns"], 1),
            **dict.fromkeys(["rotate_degrees", "shear_degrees", "brightness", "contrast"], 1),
            **dict.fromkeys(["translate", "shift_pixels", "scale", "crop", "cutout"], 2),
            "colour_noise": channels,
            "elastic_alpha": elastic.noise_size(*size, self.elastic_sigma),
            "channel_jitter": 2 * channels,
        }
        needs = {name: need for name, need in needs.items() if getattr(self, name)}
        if not needs:
            return {}
        numbers = jax.random.uniform(key, (count, sum(needs.values())), jnp.float32)
        parts = jnp.split(numbers, np.cumsum(list(needs.values()))[:-1], axis=1)
        return dict(zip(needs, parts, strict=True))

    def _positions(self, samples: _Samples, shape: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
        """Returns the source row and column of each output pixel."""
        count, height, width, _ = shape
        new_height, new_width = cropped_size(self.crop, height, width)
        if self.quarter_turns and new_height != new_width:
            raise ValueError(
                f"quarter_turns needs square images, got {height}x{width}; "
                "set crop, or use flip and flip_vertical"
            )
        y = np.arange(new_height, dtype=np.float32)[None, :, None] - (new_height - 1) / 2
        x = np.arange(new_width, dtype=np.float32)[None, None, :] - (new_width - 1) / 2
        matrix = self._matrix(samples, count)[..., None, None]
        centre = self._centre(samples, shape)[..., None, None]
        rows, columns = (matrix[:, a, 0] * y + matrix[:, a, 1] * x + centre[:, a] for a in (0, 1))
        if self.elastic_alpha:
            noise = _within(samples["elastic_alpha"], self.elastic_alpha)
            field = elastic.smooth_noise(noise, new_height, new_width, self.elastic_sigma)
            rows, columns = rows + field[:, 0], columns + field[:, 1]
        return rows, columns

    def _matrix(self, samples: _Samples, count: int) -> jax.Array:
        """Returns (count, 2, 2) maps from output to source, both measured from their centres."""
        y, x = jnp.tile(jnp.eye(2, dtype=jnp.float32)[:, None], (1, count, 1))
        if self.flip:
            x = jnp.where(samples["flip"] < 0.5, -x, x)
        if self.flip_vertical:
            y = jnp.where(samples["flip_vertical"] < 0.5, -y, y)
        if self.quarter_turns:
            turns = jnp.floor(4 * samples["quarter_turns"])
            y, x = _rotate(y, x, cos=jnp.abs(turns - 2) - 1, sin=1 - jnp.abs(turns - 1))
        if self.rotate_degrees:
            angle = _within(samples["rotate_degrees"], math.radians(self.rotate_degrees))
            y, x = _rotate(y, x, cos=jnp.cos(angle), sin=jnp.sin(angle))
        if self.shear_degrees:
            x = x + y * jnp.tan(_within(samples["shear_degrees"], math.radians(self.shear_degrees)))
        if self.scale:
            factors = 1 + _within(samples["scale"], self.scale)
            y, x = y / factors[:, :1], x / factors[:, 1:]
        return jnp.stack([y, x], axis=1)

    def _centre(self, samples: _Samples, shape: tuple[int, ...]) -> jax.Array:
        """Returns the source position, (count, 2), of the output's centre."""
        count, height, width, _ = shape
        size = np.array([cropped_size(self.crop, height, width)], np.float32)
        centre = jnp.tile((size - 1) / 2, (count, 1))
        if self.crop:
            centre += jnp.floor(samples["crop"] * (np.array([[height, width]]) - size + 1))
        if self.shift_pixels:
            choices = 2 * self.shift_pixels + 1
            centre += jnp.floor(samples["shift_pixels"] * choices) - self.shift_pixels
        if self.translate:
            centre += _within(samples["translate"], self.translate) * size
        return centre

    def _recolour(self, samples: _Samples, images: jax.Array) -> jax.Array:
        if self.channel_jitter:
            images = _jittered(_within(samples["channel_jitter"], self.channel_jitter), images)
        if self.contrast:
            mean = images.mean(axis=(1, 2, 3), keepdims=True)
            factor = 1 + _within(samples["contrast"], self.contrast)
            images = mean + (images - mean) * factor[:, None, None]
        if self.colour_noise:
            images += self.colour_noise * _colour_shift(samples["colour_noise"], images)
        if self.brightness:
            images += _within(samples["brightness"], self.brightness)[:, None, None]
        return images


def _within(uniform: jax.Array, limit: float) -> jax.Array:
    return (2 * uniform - 1) * limit


def _rotate(
    y: jax.Array, x: jax.Array, *, cos: jax.Array, sin: jax.Array
) -> tuple[jax.Array, jax.Array]:
    return cos * y + sin * x, cos * x - sin * y


def _jittered(amounts: jax.Array, images: jax.Array) -> jax.Array:
    stretch, shift = jnp.split(amounts[:, None, None], 2, axis=-1)
    values = images.astype(jnp.float32)
    mean, deviation = (of(values, (1, 2), keepdims=True) for of in (jnp.mean, jnp.std))
    return values + stretch * (values - mean) + shift * deviation


def _colour_shift(uniform: jax.Array, images: jax.Array) -> jax.Array:
    # Normal noise is the same in every basis, so eigenvectors times eigenvalues times noise has
    # the distribution of the covariance times noise, and nothing needs decomposing.
    pixels = images.reshape(-1, images.shape[-1]).astype(jnp.float32)  # float16 would overflow
    pixels -= pixels.mean(axis=0, keepdims=True)
    covariance = pixels.T @ pixels / len(pixels)
    normal = jax.scipy.special.ndtri(jnp.maximum(uniform, 2.0**-24))
    return (normal @ covariance)[:, None, None]


def _cut_out(uniform: jax.Array, images: jax.Array, length: int) -> jax.Array:
    def covered(axis: int) -> jax.Array:
        size = images.shape[1 + axis]
        offset = jnp.arange(size)[None] - jnp.floor(uniform[:, axis, None] * size) + length // 2
        return (offset >= 0) & (offset < length)

    square = covered(0)[:, :, None, None] & covered(1)[:, None, :, None]
    return jnp.where(square, images.mean(axis=1).mean(axis=1)[:, None, None], images)
