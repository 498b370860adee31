"""A perceptual hash of 128 bits, which recognises an image's copies and does not show the image.

Each bit is the parity of `floor(projection + offset)`, for a random projection of the image's
spectrum (universal quantisation). A projection spans many such steps, so near spectra share most
bits, and all others share half of them, however alike they look. The usual bit, the sign of a
coefficient, would be a thumbnail.
"""

import functools
import hashlib
from collections.abc import Iterator

import numpy as np

from deepconv.data import copies

_BITS = 128
_STEP = 6.0  # in units of the distance that a copy may have
_BRIGHTNESS_STEP = 60
_MOST_DIFFERING_BITS = 18
_BLURS = (-0.004, -0.002, 0, 0.002, 0.004, 0.006, 0.009, 0.012, 0.015)
_ROWS_AT_ONCE = 4096


def of(signatures: copies.Signatures) -> np.ndarray:
    """(count, 2) uint64. Blank images and frames of one scene get zeros, which match nothing."""
    spectra = signatures.spectra
    sketches = _sketches(spectra, signatures.labels, copies.are_textures(spectra))
    is_blank = copies.contrast_of(spectra) <= copies.ROUNDING
    sketches[is_blank | copies.alike_groups(signatures)[1]] = 0
    return sketches


def find(known: np.ndarray, signatures: copies.Signatures) -> np.ndarray:
    """For each example, the index of a `known` sketch of which it is a copy; or -1."""
    twins = np.full(len(signatures.labels), -1)
    if not len(usable := np.flatnonzero(known.any(axis=1))):
        return twins
    known = known[usable]
    rows, wanted = (np.concatenate(part) for part in zip(*_variants(signatures), strict=True))
    least, nearest = np.full(len(rows), _BITS), np.zeros(len(rows), int)
    # Copies share most bits, so they are neighbours when sorted from some starting bit on.
    for turn in range(4, _BITS, 8):
        keys = _bits_from(known, turn)
        order = np.argsort(keys)
        after = np.searchsorted(keys[order], _bits_from(wanted, turn))
        for places in after - 1, after:
            candidates = order.take(places, mode="clip")
            differing = np.add(*np.bitwise_count(known[candidates] ^ wanted).T)
            nearest = np.where(differing < least, candidates, nearest)
            least = np.minimum(differing, least)
    # Smooth images have little to tell them apart, so they must agree more closely.
    spectra = signatures.spectra
    closeness = copies.tolerance(spectra) / (_distance(spectra) + copies.ROUNDING)
    best_last = np.argsort(-least)
    most = _MOST_DIFFERING_BITS * closeness.clip(0.25, 1)[rows]
    matches = best_last[(least <= most)[best_last]]
    twins[rows[matches]] = usable[nearest[matches]]
    return twins


def _variants(signatures: copies.Signatures) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows, and the sketches that their originals may have had before a blur or a sharpening."""
    spectra, labels = signatures.spectra, signatures.labels
    for is_texture in False, True:
        rows = np.flatnonzero(copies.are_textures(spectra, slack=1.25) | (not is_texture))
        for blur in _BLURS:
            original = spectra[rows] * np.exp(blur * copies.SQUARED_FREQUENCIES)
            yield rows, _sketches(original, labels[rows], np.full(len(rows), is_texture))


def _distance(spectra: np.ndarray) -> np.ndarray:
    """How far a copy may lie. Unlike `copies.tolerance`, it hardly changes with a blur."""
    contrast = copies.contrast_of(spectra)
    return np.clip(1.5, 0.035 * contrast, 0.1 * contrast)


def _sketches(spectra: np.ndarray, labels: np.ndarray, is_texture: np.ndarray) -> np.ndarray:
    allowed = np.where(is_texture, 0.2 * copies.contrast_of(spectra), _distance(spectra))
    scaled = spectra[:, 1:] / (_STEP * allowed + copies.ROUNDING)[:, None]
    scaled = np.column_stack([spectra[:, 0] / _BRIGHTNESS_STEP, scaled])
    planes, offsets = _projections()
    packed = [
        np.packbits(np.floor(part @ planes + offsets).astype(np.int32) & 1)
        for part in np.array_split(scaled, len(scaled) // _ROWS_AT_ONCE + 1)
    ]
    # Near images are copies only under the same label, so each label flips its own bits.
    flips = (labels.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15))[:, None]
    return np.concatenate(packed).view("<u8").reshape(-1, 2) ^ flips


@functools.cache
def _projections() -> tuple[np.ndarray, np.ndarray]:
    """From a hash function: saved sketches must outlast any change of NumPy's generators."""
    numbers = np.frombuffer(hashlib.shake_128(b"deepconv").digest(65 * _BITS), np.uint8)
    uniform = (numbers.reshape(65, _BITS).astype(np.float32) - 127.5) / 128
    return 3**0.5 * uniform[:64], uniform[64:]


def _bits_from(sketches: np.ndarray, start: int) -> np.ndarray:
    word, shift = divmod(start, 64)
    return sketches[:, word] << shift | sketches[:, 1 - word] >> 64 - shift
