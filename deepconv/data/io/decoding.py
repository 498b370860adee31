"""The bytes of an image file to upright pixels, with nothing dropped.

Pillow would cut 16-bit colour to 8 bits and read one page of a stack, so PNG goes to libpng, which
is also twice as fast on small files, and scientific TIFF to tifffile.
"""

import functools
import io
import logging
import struct
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from deepconv.data import limits

if TYPE_CHECKING:
    from PIL import Image

# Naming the formats keeps Pillow from those that start another program, such as EPS.
_PILLOW_FORMATS = ("JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ORIENTATION_TAG = 274


def decode(content: bytes, *, side: int) -> np.ndarray:
    """Decodes an image file, whatever its name.

    Args:
        content: The file.
        side: How much detail is needed: a JPEG is decoded at a half, a quarter or an eighth of
            its size if both sides keep this many pixels.

    Returns:
        uint8 or uint16, (height, width, maps): grey, RGB, or the planes of a stack.
    """
    if not content:
        raise ValueError("the file is empty")
    if content.startswith(_PNG_SIGNATURE):
        return _decode_png(content)
    if content.startswith(_TIFF_SIGNATURES) and (planes := _decode_planes(content)) is not None:
        return planes
    return _decode_picture(content, side)


@functools.cache
def _libpng() -> Callable[[bytes], np.ndarray]:
    import imagecodecs

    # Without a handler, a remark on each file's colour profile would go to the terminal.
    logging.getLogger("imagecodecs").addHandler(logging.NullHandler())
    return imagecodecs.png_decode


def _decode_png(content: bytes) -> np.ndarray:
    limits.check_file_size(*struct.unpack_from(">II", content, 16))
    pixels = _without_alpha(_libpng()(content))
    if b"eXIf" in content or b"acTL" in content:  # The chunks for orientation and for animation.
        from PIL import Image

        with Image.open(io.BytesIO(content), formats=["PNG"]) as image:
            _refuse_animation(image)
            return _upright(pixels, image.getexif().get(_ORIENTATION_TAG))
    return pixels


def _decode_picture(content: bytes, side: int) -> np.ndarray:
    from PIL import Image, UnidentifiedImageError

    try:
        image: Image.Image = Image.open(io.BytesIO(content), formats=_PILLOW_FORMATS)
    except UnidentifiedImageError:
        raise ValueError("not an image of a known format; save it as PNG, JPEG or TIFF") from None
    except Image.DecompressionBombError:  # Pillow's own limit, which speaks of an attack.
        raise limits.too_many_pixels("too many") from None
    limits.check_file_size(*image.size)
    _refuse_animation(image)
    image.draft(None, (side, side))
    image.load()
    orientation = image.getexif().get(_ORIENTATION_TAG)
    if not image.mode.startswith(("I", "F")):
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        mode += "A" if image.has_transparency_data else ""
        image = image if image.mode == mode else image.convert(mode)
    return _upright(_without_alpha(_unsigned(np.asarray(image))), orientation)


def _decode_planes(content: bytes) -> np.ndarray | None:
    """Returns every plane and page of a TIFF, or None if it is one ordinary 8-bit picture."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as tiff:
        stacks = [stack for stack in tiff.series if not stack.keyframe.is_reduced]
        if not stacks:
            raise ValueError("the TIFF file has no complete page")
        page = stacks[0].keyframe
        height, width = page.imagelength, page.imagewidth
        planes = sum(stack.size for stack in stacks) // (height * width)
        has_more_than_alpha = page.extrasamples and (
            page.extrasamples
            not in [(tifffile.EXTRASAMPLE.ASSOCALPHA,), (tifffile.EXTRASAMPLE.UNASSALPHA,)]
            or page.planarconfig == tifffile.PLANARCONFIG.SEPARATE
        )
        if planes == page.samplesperpixel and page.bitspersample <= 8 and not has_more_than_alpha:
            return None
        if any((s.keyframe.imagelength, s.keyframe.imagewidth) != (height, width) for s in stacks):
            raise ValueError("its pages differ in size; save each as a file of its own")
        limits.check_file_size(width, height, planes)
        parts = [
            np.moveaxis(stack.asarray(maxworkers=1), [stack.axes.index(a) for a in "YX"], [0, 1])
            for stack in stacks
        ]
        pixels = _unsigned(np.concatenate([p.reshape(height, width, -1) for p in parts], axis=-1))
        if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
            pixels = (1 << max(8, page.bitspersample)) - 1 - pixels
        return _upright(pixels, page.tags.valueof(_ORIENTATION_TAG))


def _refuse_animation(image: "Image.Image") -> None:
    # The further frames of a camera's JPEG are previews and depth maps, and those of a TIFF that
    # gets here are thumbnails.
    if image.format not in ("MPO", "TIFF") and getattr(image, "is_animated", False):
        raise ValueError("it is an animation; save each frame as a file of its own")


def _unsigned(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype in (np.uint8, np.uint16):
        return pixels
    if pixels.dtype == bool:
        return pixels * np.uint8(255)
    if pixels.dtype.kind not in "iu" or pixels.min() < 0 or pixels.max() > 65535:
        raise ValueError(
            f"it holds {pixels.dtype} values from {pixels.min()} to {pixels.max()}; "
            "save it with 8 or 16 bits, unsigned"
        )
    return pixels.astype(np.uint16)


def _without_alpha(pixels: np.ndarray) -> np.ndarray:
    """Lays a transparent picture on white; or on black, if it is drawn in white alone."""
    if pixels.ndim == 2:
        return pixels[..., None]
    if pixels.shape[-1] == 3:
        return pixels
    white = np.iinfo(pixels.dtype).max
    colour, alpha = pixels[..., :-1], pixels[..., -1:]
    if alpha.min() == white:
        return colour
    ink = (white - colour).astype(np.uint32) * alpha
    if not ink.any():
        return np.broadcast_to(alpha, colour.shape)
    return white - ((ink + white // 2) // white).astype(pixels.dtype)


def _upright(pixels: np.ndarray, orientation: int | None) -> np.ndarray:
    """Applies an EXIF orientation."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels
