"""The channels and the scale of pixel values: chosen from the training files, and then kept."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_FLOAT_PEAK = 32767  # Half of uint16's range, so that later images may be brighter.
_BRIGHTEST_OF_14_BITS = 16383
_HOT_PIXEL_SHARE = 0.001


class Traits(NamedTuple):
    """What an image holds before it is converted.

    Attributes:
        size: (height, width).
        channels: 1 for grey, even if it was saved as RGB.
        extremes: The least and the greatest value, unless it has 8 bits.
        is_float: Whether the values are measurements that uint16 cannot hold.
        is_opaque: Whether `channels` leaves out a fourth plane that is 255 all over.
    """

    size: tuple[int, int]
    channels: int
    extremes: tuple[float, float] | None
    is_float: bool
    is_opaque: bool


class Depth(NamedTuple):
    """What the values of every image of a data set are made into.

    Attributes:
        channels: How many there are.
        peak: The maximum pixel value. Images are uint16 if it is over 255.
        value_range: The values of floating-point files that become 0 and `peak`.
        dimmest: The least span of values of a training image with more than 8 bits.
    """

    channels: int
    peak: int = 255
    value_range: Sequence[float] | None = None
    dimmest: float | None = None

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if self.peak <= 255 else np.uint16)

    @property
    def reading(self) -> dict[str, Any]:
        """What a model must remember of this, beside its channels and peak."""
        known = {"value_range": list(self.value_range or ()), "dimmest": self.dimmest}
        return {name: value for name, value in known.items() if value}

    def checked(self, pixels: np.ndarray) -> np.ndarray:
        """A file's values as uint8 or uint16. Refuses those that seem to have another scale."""
        if pixels.dtype == np.uint8:
            return pixels
        if self.value_range:
            low, high = self.value_range
            scaled = (pixels - np.float32(low)) * np.float32(self.peak / (high - low))
            _refuse_outliers(pixels, (scaled < -self.peak) | (scaled > 2 * self.peak), low, high)
            return np.rint(scaled.clip(0, np.iinfo(self.dtype).max)).astype(self.dtype)
        brightest = pixels.max()
        if pixels.dtype.kind == "f":
            # Fiji converts to 32 bits without changing a value.
            if (pixels % 1).any() or pixels.min() < 0 or brightest > np.iinfo(self.dtype).max:
                raise ValueError(
                    f"it holds floating-point values from {pixels.min():g} to {brightest:g}, where"
                    f" whole numbers up to {self.peak} are expected; save it like the training"
                    " files, or if those were such files too, give the model's value_range"
                )
            pixels = pixels.astype(self.dtype)
        elif self.peak <= 255 and brightest <= _BRIGHTEST_OF_14_BITS and (pixels % 257).any():
            raise ValueError(
                f"it has 16 bits and values up to {brightest}, which may be dark or have only 12"
                " or 14 bits, where 8 are expected; save it with 8 bits, scaled like the training"
                " files"
            )
        if self.peak > 255 and brightest > 2 * self.peak:
            _refuse_outliers(pixels, pixels > 2 * self.peak, 0, self.peak)
        return pixels

    def convert(self, pixels: np.ndarray) -> np.ndarray:
        """Converts `checked` pixels between 8 and 16 bits, and between grey and RGB."""
        if (pixels.itemsize > 1) != (self.peak > 255):
            factor = np.float32(self.peak / np.iinfo(pixels.dtype).max)
            pixels = np.rint(pixels * factor).astype(self.dtype)
        found = pixels.shape[2]
        if found == self.channels:
            return pixels
        if (found, self.channels) == (1, 3):
            return pixels.repeat(3, axis=2)
        if (found, self.channels) == (3, 1):
            return np.rint((pixels * LUMA).sum(axis=2, keepdims=True)).astype(pixels.dtype)
        if found == 4 and self.channels in (1, 3) and pixels[..., 3].min() >= self.peak:
            return self.convert(pixels[..., :3])  # The fourth was opaque alpha after all.
        raise ValueError(f"it has {found} planes or pages where {self.channels} are needed")

    @property
    def method(self) -> str:
        """`checked` and `convert` in words, for those who have only an exported model."""
        low, high = self.value_range or (0, self.peak)
        wide = f"from {low} to {high}" if self.peak > 255 else "from 0 to 65535"
        return (
            f"Scale values {wide}, or 8-bit ones from 0 to 255, to 0 to {self.peak}, and round."
            + {
                1: " Make colour grey as 0.299 R + 0.587 G + 0.114 B, rounded, after any resizing.",
                3: " Give grey three equal channels. Their order is R, G, B.",
            }.get(self.channels, "")
        )

    def spans(self, traits: Iterable[Traits]) -> list[float]:
        """How much of the scale each image with more than 8 bits uses, unless it is blank."""
        extremes = (one.extremes for one in traits if one.extremes)
        return [high - (low if self.value_range else 0) for low, high in extremes if high > low]

    def including(self, spans: Iterable[float | None]) -> "Depth":
        """This depth, for training on images with these spans as well."""
        return self._replace(dimmest=min(filter(None, [self.dimmest, *spans]), default=None))

    def is_dim(self, traits: Iterable[Traits]) -> bool:
        """Whether files all use a sliver of the scale, as 12 or 14 bits do of 16.

        They must also be under half as bright as the dimmest training image, if that is known.
        """
        low, high = self.value_range or (0, self.peak)
        most = min(self.dimmest / 2, (high - low) / 4) if self.dimmest else (high - low) / 8
        return self.peak >= 1023 and max(self.spans(traits), default=most) < most

    def check_brightness(self, traits: Iterable[Traits], *, together: bool = False) -> None:
        """Refuses any dim file, whatever the others are like.

        Args:
            traits: Those of the files.
            together: Whether they are part of the data to train on, where a bright one shows that
                the rest are only dark. A caller who gave a `peak` alone may mean them all, too, and
                is only warned.
        """
        traits = [one for one in traits if self.spans([one])]
        dim = [one for one in traits if self.is_dim([one])]
        if not dim or (len(dim) < len(traits) and (together or not self.dimmest)):
            return
        low, high = self.value_range or (0, self.peak)
        extremes = np.array([one.extremes for one in dim])
        some = "these images hold" if len(dim) == len(traits) else "some of these images hold"
        found = (
            f"{'it holds' if len(traits) == 1 else some} values from {extremes.min():g} to"
            f" {extremes.max():g}, and the training images from {low:g} to {high:g}"
        )
        if self.dimmest:
            raise ValueError(
                f"{found}. That looks like fewer bits or other units; scale such images like those."
                f" If they are only dark, give --dimmest={min(self.spans(dim)):g}"
            )
        warnings.warn(f"{found}; give dimmest=model.dimmest to have that checked", stacklevel=2)


class Wishes(NamedTuple):
    """The size and `Depth` that the caller asked for. Whatever is None follows from the data."""

    size: tuple[int, int] | None = None
    channels: int | None = None
    peak: int | None = None
    value_range: Sequence[float] | None = None
    dimmest: float | None = None
    is_test: bool = False  # Test images say nothing of how dim the training images were.
    crop: bool = False

    def depth(self, traits: Counter[Traits]) -> Depth:
        """The depth that loses nothing of images with these traits, where none was wished for."""
        has_bands = any(one.channels == 4 for one in traits)  # Then a full one is only saturated.
        counts = Counter(4 if has_bands and t.is_opaque else t.channels for t in traits.elements())
        channels = max(counts, key=counts.__getitem__, default=1)
        channels = 3 if channels == 1 and 3 in counts else channels
        extremes = np.array([one.extremes for one in traits if one.extremes])
        value_range = self.value_range
        if self.peak is None and not value_range and any(one.is_float for one in traits):
            low, high = float(extremes.min()), float(extremes.max())
            low = 0.0 if 0 <= low <= high / 2 else low
            value_range = [low, high if high > low else low + 1]
        peak = _FLOAT_PEAK if value_range else peak_for(extremes.max()) if len(extremes) else 255
        depth = self.over(Depth(channels, peak, value_range))
        if self.is_test or depth.peak <= 255 or (self.dimmest and depth.is_dim(traits)):
            return depth
        return depth.including(depth.spans(traits))

    def over(self, depth: Depth) -> Depth:
        """`depth`, with whatever was asked for in its place."""
        asked = {name: getattr(self, name) for name in Depth._fields}
        return depth._replace(**{name: value for name, value in asked.items() if value is not None})


def traits_of(pixels: np.ndarray) -> Traits:
    """Describes one image, (height, width, channels)."""
    height, width, channels = pixels.shape
    if is_opaque := bool(channels == 4 and pixels.itemsize == 1 and pixels[..., 3].min() == 255):
        pixels, channels = pixels[..., :3], 3
    if channels == 3:
        red, green, blue = pixels[height // 2, width // 2].tolist()  # settles most files at once
        if red == green == blue and (pixels[..., 1:] == pixels[..., :1]).all():
            channels = 1
    extremes = (float(pixels.min()), float(pixels.max())) if pixels.itemsize > 1 else None
    return Traits((height, width), channels, extremes, pixels.dtype.kind == "f", is_opaque)


def peak_for(brightest: float) -> int:
    """Returns the top of the smallest bit depth, over 8, that holds a 16-bit value."""
    return (1 << max(9, int(brightest).bit_length())) - 1


def _refuse_outliers(pixels: np.ndarray, outside: np.ndarray, low: float, high: float) -> None:
    if outside.mean() > _HOT_PIXEL_SHARE:
        raise ValueError(
            f"it holds values from {pixels.min():g} to {pixels.max():g}, and the training images"
            f" from {low:g} to {high:g}; scale it like those, or train on images as bright"
        )
