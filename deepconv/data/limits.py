"""Limits that are checked before memory is taken. docs/data.md lists them."""

from collections.abc import Sequence

MAX_CLASSES = 100_000
MAX_FILE_PIXELS = 170_000_000  # Pillow refuses a little more than this by itself.
MAX_FILE_BYTES = 1 << 30
MAX_INPUT_SIZE = 4096
MAX_CHANNELS = 256
MAX_NPZ_BYTES = 16 << 30

# Images that would take more bytes than this are read, or gathered, as they are needed.
MEMORY_BUDGET = 1 << 30


def check_class_count(count: int) -> None:
    """Refuses more than `MAX_CLASSES` classes."""
    if count > MAX_CLASSES:
        raise ValueError(
            f"The data has {count:,} classes, and the limit is {MAX_CLASSES:,}. Check that the "
            "labels are classes, and not identifiers or measurements."
        )


def check_file_bytes(size: int) -> None:
    """Refuses an image file by its length."""
    if size > MAX_FILE_BYTES:
        raise ValueError(f"it has {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}; split it up")


def check_file_size(width: int, height: int, planes: int = 1) -> None:
    """Refuses an image file by the size that its header gives."""
    if planes > MAX_CHANNELS:
        raise ValueError(f"it has {planes:,} planes, and the limit is {MAX_CHANNELS}; split it up")
    if (pixels := width * height * planes) > MAX_FILE_PIXELS:
        raise too_many_pixels(f"{pixels:,}")


def too_many_pixels(count: str) -> ValueError:
    """The error for an image file over `MAX_FILE_PIXELS`."""
    return ValueError(f"it has {count} pixels, and the limit is {MAX_FILE_PIXELS:,}; scale it down")


def check_input_shape(shape: Sequence[int]) -> None:
    """Refuses a (height, width, channels) that images cannot be brought to."""
    most = (MAX_INPUT_SIZE, MAX_INPUT_SIZE, MAX_CHANNELS)
    if len(shape) != 3 or not all(1 <= size <= top for size, top in zip(shape, most, strict=True)):
        raise ValueError(
            f"The image shape {tuple(shape)} must be (height, width, channels), with sides from 1 "
            f"to {MAX_INPUT_SIZE:,} and 1 to {MAX_CHANNELS} channels."
        )
