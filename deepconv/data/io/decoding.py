"""The bytes of an image or mask file to upright pixels, with nothing dropped.

Pillow would cut 16-bit colour to 8 bits and read one page of a stack, so PNG goes to libpng, which
is also twice as fast on small files, and scientific TIFF to tifffile.
"""

import functools
import io
import logging
import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from deepconv.data import limits

if TYPE_CHECKING:
    from PIL import Image, ImageFile

# Naming the formats keeps Pillow from those that start another program, such as EPS. TGA has no
# signature, and so comes last.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF", "TGA")
_MASK_FORMATS = ("PNG", "BMP", "GIF", "PPM", "TIFF", "TGA")
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ORIENTATION_TAG = 274
_LARGEST_VALUE = 1e30  # Beyond it lie the markers that maps use for "no data".


class Raster(NamedTuple):
    """What a file holds.

    Attributes:
        values: (height, width, channels), upright.
        has_alpha: Whether the last channel is opacity.
        orientation: The EXIF orientation by which the stored rows were turned.
        palette: (256, 3), for a mask whose values are indices into it.
    """

    values: np.ndarray
    has_alpha: bool = False
    orientation: int = 1
    palette: np.ndarray | None = None

    def as_image(self) -> np.ndarray:
        """uint8, uint16 or float32, (height, width, channels): grey, RGB, or a stack's planes."""
        pixels = _as_pixel_type(self.values)
        return _without_alpha(pixels) if self.has_alpha else pixels


def decode(content: bytes, *, min_size: int = limits.MAX_FILE_PIXELS, mask: bool = False) -> Raster:
    """Decodes a file, whatever its name.

    Args:
        content: The file.
        min_size: How much detail is needed: a JPEG is decoded at a half, a quarter or an eighth of
            its size if its height and width keep this many pixels.
        mask: Whether the values are labels. Those are read as they are stored, and not as a
            palette or a TIFF's photometric interpretation would show them.
    """
    if not content:
        raise ValueError("the file is empty")
    if content.startswith(_PNG_SIGNATURE):
        width, height, bits = struct.unpack_from(">IIB", content, 16)
        limits.check_file_size(width, height)
        if bits > 8 or not mask:
            return _decode_png(content)
    if content.startswith(_TIFF_SIGNATURES) and (raster := _decode_tiff(content, mask)):
        return raster
    return _decode_with_pillow(content, min_size, mask)


@functools.cache
def _libpng() -> Callable[[bytes], np.ndarray]:
    import imagecodecs

    # Without a handler, a remark on each file's colour profile would go to the terminal.
    logging.getLogger("imagecodecs").addHandler(logging.NullHandler())
    return imagecodecs.png_decode


def _decode_png(content: bytes) -> Raster:
    values, orientation = _libpng()(content), None
    if b"eXIf" in content or b"acTL" in content:  # The chunks for orientation and for animation.
        orientation = _opened(content, FORMATS).getexif().get(_ORIENTATION_TAG)
    return _upright(values, values.ndim == 3 and values.shape[2] != 3, orientation)


def _opened(content: bytes, formats: tuple[str, ...]) -> "ImageFile.ImageFile":
    """A file whose header has been checked."""
    from PIL import Image, UnidentifiedImageError

    try:
        image = Image.open(io.BytesIO(content), formats=formats)
    except UnidentifiedImageError:
        if formats == _MASK_FORMATS:
            raise ValueError("not a PNG or TIFF; JPEG would blur a mask's values") from None
        raise ValueError("not an image of a known format; save it as PNG, JPEG or TIFF") from None
    except Image.DecompressionBombError:  # Pillow's own limit, which speaks of an attack.
        raise limits.too_many_pixels("too many") from None
    limits.check_file_size(*image.size)
    # The further frames of a camera's JPEG are previews and depth maps, and those of a TIFF that
    # gets here are thumbnails.
    if image.format not in ("MPO", "TIFF") and getattr(image, "is_animated", False):
        raise ValueError("it is an animation; save each frame as a file of its own")
    return image


def _decode_with_pillow(content: bytes, min_size: int, mask: bool) -> Raster:
    image = _opened(content, _MASK_FORMATS if mask else FORMATS)
    # Pillow turns a TIFF as it loads it, and then forgets the tag.
    turned = image.getexif().get(_ORIENTATION_TAG, 1) if image.format == "TIFF" else 1
    if (deep := _deep_colour(image, content)) is not None:
        return _upright(deep, image.mode.endswith("A"), image.getexif().get(_ORIENTATION_TAG))
    image.draft(None, (min_size, min_size))
    image.load()
    orientation, palette = image.getexif().get(_ORIENTATION_TAG), None
    shown: Image.Image = image
    if mask and image.mode == "P":
        palette = np.zeros((256, 3), np.int32)
        colours = np.reshape(image.getpalette() or [], (-1, 3))
        palette[: len(colours)] = colours
    elif not (image.mode.startswith(("I", "F")) or (mask and image.mode == "L")):
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        mode += "A" if image.has_transparency_data else ""
        shown = image if image.mode == mode else image.convert(mode)
    raster = _upright(np.asarray(shown), shown.mode.endswith("A"), orientation)
    return raster._replace(palette=palette, orientation=max(turned, raster.orientation))


def _deep_colour(image: "ImageFile.ImageFile", content: bytes) -> np.ndarray | None:
    """The values of a file that Pillow would cut to 8 bits, scaled to 16 as it does grey ones."""
    if image.mode.startswith(("I", "F")):
        return None
    if image.format == "PPM" and image.mode == "RGB":
        *_, offset, settings = image.tile[0]
        if not isinstance(settings, tuple) or settings[-1] <= 255:
            return None
        # The same numbers under a grey header, three times as wide.
        kind = 5 if content.startswith(b"P6") else 2
        header = f"P{kind} {3 * image.width} {image.height} {settings[-1]}\n".encode()
        grey = np.asarray(_opened(header + content[offset:], ("PPM",)), np.uint16)
        return grey.reshape(image.height, image.width, 3)
    if image.format == "JPEG2000":
        bits = (content[content.index(b"\xff\x4f\xff\x51") + 42] & 0x7F) + 1  # Ssiz, in SIZ
    elif image.format == "AVIF":
        flags = content[content.index(b"av1C") + 6]  # high_bitdepth and twelve_bit
        bits = (12 if flags & 0x20 else 10) if flags & 0x40 else 8
    else:
        return None
    if bits <= 8:
        return None
    import imagecodecs

    decoder = imagecodecs.avif_decode if image.format == "AVIF" else imagecodecs.jpeg2k_decode
    values = decoder(content)
    if values.dtype != np.uint16:
        return values
    return values << 16 - bits | values >> 2 * bits - 16  # so that the top value becomes 65535


def _decode_tiff(content: bytes, mask: bool) -> Raster | None:
    """Returns every plane and page, or None if the file is one ordinary 8-bit image."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as tiff:
        stacks = [stack for stack in tiff.series if not stack.keyframe.is_reduced]
        if not stacks:
            raise ValueError("the TIFF file has no complete page")
        page = stacks[0].keyframe
        height, width = page.imagelength, page.imagewidth
        planes = sum(stack.size for stack in stacks) // (height * width)
        if mask and planes > page.samplesperpixel:
            raise ValueError("it has several pages; save each as a file of its own")
        is_inverted = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE
        # One-bit files are white on black or the reverse by their writer's habit, not their user's.
        as_stored = mask and is_inverted and (page.bitspersample > 1 or _holds_array(page))
        is_plain = page.bitspersample <= 8 and page.sampleformat == tifffile.SAMPLEFORMAT.UINT
        if is_plain and planes == page.samplesperpixel and not (as_stored or _has_bands(page)):
            return None
        if any((s.keyframe.imagelength, s.keyframe.imagewidth) != (height, width) for s in stacks):
            raise ValueError("its pages differ in size; save each as a file of its own")
        # tifffile writes a (height, width, 5) array as `height` pages that are 5 pixels wide.
        channels_last = [s.axes for s in stacks] == ["QYX"] and width < min(planes, height)
        if channels_last:
            limits.check_file_size(height, planes, width)
            values = stacks[0].asarray(maxworkers=1)
        else:
            limits.check_file_size(width, height, planes)
            parts = [
                np.moveaxis(s.asarray(maxworkers=1), [s.axes.index(a) for a in "YX"], [0, 1])
                for s in stacks
            ]
            values = np.concatenate([part.reshape(height, width, -1) for part in parts], axis=-1)
        values = values * np.uint8(255) if values.dtype == bool else values
        if is_inverted and not as_stored:
            top = (1 << max(8, page.bitspersample)) - 1 if values.dtype.kind == "u" else 0
            values = top - values
        has_alpha = mask and page.extrasamples == (tifffile.EXTRASAMPLE.UNASSALPHA,)
        return _upright(values, has_alpha, page.tags.valueof(_ORIENTATION_TAG))


def _holds_array(page: Any) -> bool:
    """Whether a TIFF page was written from measurements, and not by a painting program."""
    return page.is_shaped or page.is_ome or page.is_geotiff or page.software.startswith("tifffile")


def _has_bands(page: Any) -> bool:
    """Whether the extra samples of a TIFF page are data. tifffile tags any fourth one as alpha."""
    import tifffile

    is_tagged = page.extrasamples == (tifffile.EXTRASAMPLE.UNASSALPHA,)
    if is_tagged and page.samplesperpixel == 4 and _holds_array(page):
        return True
    alphas = [(tifffile.EXTRASAMPLE.ASSOCALPHA,), (tifffile.EXTRASAMPLE.UNASSALPHA,)]
    is_planar = page.planarconfig == tifffile.PLANARCONFIG.SEPARATE
    return bool(page.extrasamples) and (page.extrasamples not in alphas or is_planar)


def _as_pixel_type(values: np.ndarray) -> np.ndarray:
    if values.dtype in (np.uint8, np.uint16):
        return values
    if values.dtype.kind in "iu" and values.min() >= 0 and values.max() <= 65535:
        return values.astype(np.uint16)
    if values.dtype.kind == "c" or not float(np.abs(values).max()) < _LARGEST_VALUE:
        raise ValueError("it holds NaN, infinite, complex or no-data values; fill those in")
    return values.astype(np.float32)


def _without_alpha(pixels: np.ndarray) -> np.ndarray:
    """Lays a transparent image on white; or on black, if it is drawn in white alone."""
    white = np.iinfo(pixels.dtype).max
    colour, alpha = pixels[..., :-1], pixels[..., -1:]
    if alpha.min() == white:
        return colour
    ink = (white - colour).astype(np.uint32) * alpha
    if not ink.any():
        return np.broadcast_to(alpha, colour.shape)
    return white - ((ink + white // 2) // white).astype(pixels.dtype)


def _upright(values: np.ndarray, has_alpha: bool, orientation: int | None) -> Raster:
    """Applies an EXIF orientation."""
    values = values[..., None] if values.ndim == 2 else values
    if orientation is None or orientation not in range(2, 9):
        return Raster(values, has_alpha)
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    if orientation in (3, 4, 7, 8):
        values = values[::-1]
    return Raster(values, has_alpha, int(orientation))
