"""Limits that are checked before memory is taken. docs/data.md lists them."""

from collections.abc import Sequence

MAX_CLASSES = 100_000
MAX_FILE_PIXELS = 170_000_000  # Pillow refuses a little more than this by itself.
MAX_FILE_BYTES = 1 << 30
MAX_INPUT_SIDE = 4096
MAX_MAPS = 256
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
    if planes > MAX_MAPS:
        raise ValueError(f"it has {planes:,} planes, and the limit is {MAX_MAPS}; split it up")
    if (pixels := width * height * planes) > MAX_FILE_PIXELS:
        raise too_many_pixels(f"{pixels:,}")


def too_many_pixels(count: str) -> ValueError:
    """The error for an image file over `MAX_FILE_PIXELS`."""
    return ValueError(f"it has {count} pixels, and the limit is {MAX_FILE_PIXELS:,}; scale it down")


def check_input_shape(shape: Sequence[int]) -> None:
    """Refuses a (height, width, maps) that images cannot be brought to."""
    if len(shape) != 3 or min(shape) < 1 or max(shape[:2]) > MAX_INPUT_SIDE or shape[2] > MAX_MAPS:
        raise ValueError(
            f"The image shape {tuple(shape)} must be (height, width, maps), with sides from 1 to "
            f"{MAX_INPUT_SIDE:,} and 1 to {MAX_MAPS} maps."
        )
