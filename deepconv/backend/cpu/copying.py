"""Copies between arrays and working memory that touch nothing beyond the array."""

from typing import Any

from deepconv.backend.cpu.codegen.tracing import Index, loop, select, subroutine, target
from deepconv.backend.cpu.codegen.vectors import (
    Pointer,
    copy,
    prefetch,
    remaining,
    round_up,
    transposed,
)
from deepconv.backend.cpu.products import load_words


def copy_pixels(
    to: Pointer,
    to_pitch: int,
    source: Pointer,
    source_pitch: int,
    pixels: int,
    channels: int,
    *,
    add: bool = False,
    clean: bool = False,
) -> None:
    """Copies between rows of pixels. Only a pitch of whole vectors is read or written past.

    With `clean`, what is written past the channels is zeros.
    """
    lanes = target().lanes
    if to_pitch == source_pitch == channels:
        copy(to, source, pixels * channels, add=add)
        return
    padded = round_up(channels, lanes)
    for pixel in loop(pixels):
        for at in loop(channels, lanes, unroll=4):
            some = remaining(channels, at)
            value = (source + (pixel * source_pitch + at)).load(
                some if source_pitch < padded else None
            )
            value = value.first(some) if clean and to_pitch >= padded else value
            place, some = to + (pixel * to_pitch + at), some if to_pitch < padded else None
            place.store(place.load(some) + value if add else value, some)


def copy_transposed(
    to: Pointer,
    pitch: int,
    source: Pointer,
    source_pitch: int,
    sizes: tuple[Index, Index],
    per_word: int = 1,
) -> None:
    """From (rows, columns) to (words of columns, rows), with zeros up to whole vectors."""
    lanes = target().lanes

    def square(to: Pointer, source: Pointer, rows: Any, columns: Any) -> None:
        for row in loop(lanes):
            here = source + row * source_pitch
            prefetch(here + lanes * source_pitch, lanes * per_word)
            to[row * pitch] = load_words(here, select(row < rows, columns, 0), per_word)
        for row, words in enumerate(transposed([to[row * pitch] for row in range(lanes)])):
            to[row * pitch] = words

    for row in loop(sizes[0], lanes):
        for column in loop(sizes[1], lanes * per_word):
            places = to + (column // per_word * pitch + row), source + (row * source_pitch + column)
            key = "transpose", pitch, source_pitch, source.dtype, per_word
            subroutine(key, square, *places, sizes[0] - row, sizes[1] - column)
