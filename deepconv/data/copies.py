"""Finds copies of an image: exact, resized or compressed again, in linear time.

An image is summed up by its spectrum, the lowest 8x8 coefficients of its cosine transform. That
does not depend on its size; JPEG adds only a little noise to it, and resizing only a blur.
"""

import hashlib
import math
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from deepconv.data import lazy
from deepconv.data.io.depth import LUMA

_FREQUENCIES = 8
_SQUARED = np.add.outer(*[np.arange(_FREQUENCIES, dtype=np.float32) ** 2] * 2).reshape(1, -1)
_VALUES_AT_ONCE = 1 << 17  # As floats, these stay in a processor's cache.
_PAIRS_AT_ONCE = 2048
# How far two spectra may differ, as a root mean square on a scale of 255: what JPEG adds down to a
# quality of about 50. The nearest distinct digits of MNIST lie just beyond it.
_TOLERANCE, _SHARE_OF_CONTRAST, _SHARE_OF_DETAIL = 1.5, 0.035, 0.17
_TEXTURE_TOLERANCE, _SHARE_OF_TEXTURE = 6, 0.25
_TEXTURE_DETAIL, _TEXTURE_UNEVENNESS = 0.48, 0.26
_BRIGHTNESS_TOLERANCE = 4
_STRONGEST_BLUR = 0.006
_OUTLINE_TOLERANCE = 0.2
_ROUNDING = 0.01
_MOST_DIFFERING_BITS = 8
_MOST_VERSIONS, _MOST_VERSIONS_WITH_TWO_LABELS = 12, 4


class Signatures(NamedTuple):
    """What is compared in order to find copies.

    Attributes:
        spectra: (count, 64), on a scale of 255.
        outlines: The spectra of the masks' foreground; (count, 0) without masks.
        labels: (count,): a hash of the class's name; 0 with masks.
    """

    spectra: np.ndarray
    outlines: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(
        cls, images: lazy.LazyImages, labels: np.ndarray, classes: Sequence[str], peak: int
    ) -> "Signatures":
        """Those of a data set's examples."""
        scale = np.float32(255 / peak)
        if labels.ndim == 1:
            names = [zlib.crc32(name.encode(errors="surrogatepass")) for name in classes]
            none = np.empty((len(labels), 0), np.float32)
            return cls(scale * _stored_spectra(images), none, np.array(names, np.int64)[labels])
        own, outlines = [], []
        for index, mask in enumerate(labels):
            # Smaller images were padded to the size of their set, with pixels to ignore.
            height, width = (
                n - (mask >= 0).any(1 - a)[::-1].argmax() for a, n in enumerate(mask.shape)
            )
            own.append(spectra(images[index][None, :height, :width]))
            outlines.append(spectra(mask[None, :height, :width, None] > 0))
        return cls(scale * np.vstack(own), np.vstack(outlines), np.zeros(len(labels), np.int64))


def spectra(images: np.ndarray) -> np.ndarray:
    """The spectrum of the brightness of each of (count, height, width, channels) images."""
    count, height, width, channels = images.shape
    weights = LUMA if channels == 3 else np.full(channels, 1 / channels, np.float32)
    down, across = _cosines(height), np.kron(_cosines(width), weights[None]).T.copy()
    result = np.empty((count, _FREQUENCIES**2), np.float32)
    step = max(1, _VALUES_AT_ONCE // math.prod(images.shape[1:]))
    for start in range(0, count, step):
        rows = images[start : start + step].reshape(-1, height, width * channels)
        halfway = (down @ rows.astype(np.float32)).reshape(-1, width * channels)
        result[start : start + step] = (halfway @ across).reshape(len(rows), -1)
    return result


def hashes(images: lazy.LazyImages) -> np.ndarray:
    """A uint64 for each image's exact pixels."""
    digests = (hashlib.sha256(one.tobytes()).digest()[:8] for c in lazy.chunks(images) for one in c)
    return np.frombuffer(b"".join(digests), "<u8")


def find(signatures: Signatures, images: lazy.LazyImages | None = None) -> np.ndarray:
    """For each example, the first one of which it is a copy; itself, if there is none.

    Images that are only nearly equal are copies if they have the same label. Equal ones are,
    whatever their labels, where `images` is given to compare them. Blank ones never are.
    """
    count = len(signatures.labels)
    alike = connected(count, _alike_pairs(signatures))
    rows = np.flatnonzero(np.bincount(alike, minlength=count)[alike] > 1)
    near = rows[~_are_frames(signatures, rows, alike[rows])]
    pairs = [links(near, alike[near].astype(np.int64) << 32 | signatures.labels[near])]
    if images is not None:
        if signatures.outlines.size:  # Equal images with other masks were not found alike.
            rows = np.flatnonzero(_norms(signatures.spectra[:, 1:]) > _ROUNDING)
        pairs.append(links(rows, hashes(lazy.Selection(images, rows))))
    return connected(count, np.hstack(pairs))


def links(rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """(2, count) pairs that join each of some rows to the first that has its key."""
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.stack([rows, rows[firsts][inverse]])


def connected(count: int, pairs: np.ndarray) -> np.ndarray:
    """For each of `count` nodes, the lowest one that (2, any) pairs join it to."""
    lowest = np.arange(count)
    while (ends := np.sort(lowest[pairs], axis=0)).size and (ends[0] != ends[1]).any():
        np.minimum.at(lowest, ends[1], ends[0])
        while (lowest != (jumped := lowest[lowest])).any():
            lowest = jumped
    return lowest


def _are_frames(signatures: Signatures, rows: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """Whether each row is one of many near duplicates of its `firsts`, more than copying makes.

    Those are frames of one scene, in which the small differences are what matters.
    """
    versions = np.ascontiguousarray(signatures.spectra[rows, 9:37:9], np.float16).view(np.uint64)
    distinct = np.unique(versions.ravel(), return_index=True)[1]
    count = len(signatures.labels)
    is_mixed = np.bincount(firsts, signatures.labels[rows] != signatures.labels[firsts], count) > 0
    most = np.where(is_mixed, _MOST_VERSIONS_WITH_TWO_LABELS, _MOST_VERSIONS)
    return (np.bincount(firsts[distinct], minlength=count) > most)[firsts]


def _stored_spectra(images: lazy.LazyImages) -> np.ndarray:
    """Files that are read on demand bring their spectra, which saves decoding them again."""
    if (known := getattr(images, "spectra", None)) is not None:
        return known
    return np.vstack([spectra(chunk) for chunk in lazy.chunks(images)])


def _cosines(size: int) -> np.ndarray:
    """Scaled so that a spectrum's length is the root mean square of its image."""
    frequencies = np.arange(_FREQUENCIES)[:, None]
    basis = np.cos(np.pi * frequencies * (np.arange(size) + 0.5) / size) * (frequencies < size)
    return (basis * np.where(frequencies, math.sqrt(2), 1) / size).astype(np.float32)


def _alike_pairs(signatures: Signatures) -> np.ndarray:
    candidates = _candidates(signatures.spectra)
    parts = np.array_split(candidates, candidates.shape[1] // _PAIRS_AT_ONCE + 1, axis=1)
    return np.hstack([part[:, _are_alike(signatures, *part)] for part in parts])


def _candidates(spectra: np.ndarray) -> np.ndarray:
    """Pairs that may be alike, a few for each image: locality-sensitive hashing by sorting.

    Each of 64 bits tells on which side of a random plane a spectrum lies. Copies share most bits,
    so they are neighbours when sorted by the bits, from some starting bit on.
    """
    count = len(spectra)
    planes = np.random.default_rng(0).standard_normal((spectra.shape[1], 64), np.float32)
    planes *= (_SQUARED > 0).T / (1 + _SQUARED.T / 50)  # A blur changes high frequencies most.
    heights = spectra @ planes
    # Planes near the mean separate similar digits. Planes right through it would also separate
    # the frames of one scene, which must meet here in order to be counted.
    middle = 0.8 * heights[:: count // 4096 + 1].mean(0, keepdims=True)
    codes = np.packbits(heights > middle).view(np.uint64)
    orders = [np.argsort(codes << turn | codes >> 64 - turn) for turn in range(4, 64, 8)]
    found = []
    for order in [*orders, np.argsort(heights[:, 0])]:  # In the last, equal images always meet.
        ordered = codes[order]
        for gap in (1, 2):
            differing = np.bitwise_count(ordered[gap:] ^ ordered[:-gap])
            at = np.flatnonzero(differing <= _MOST_DIFFERING_BITS)
            first, second = order[at], order[at + gap]
            found.append(np.minimum(first, second) * count + np.maximum(first, second))
    pairs = np.sort(np.concatenate(found))
    return np.stack(np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], count))


def _are_alike(signatures: Signatures, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    one, other = signatures.spectra[first], signatures.spectra[second]
    mean, change = (one + other)[:, 1:] / 2, (one - other)[:, 1:]
    # A slight blur weakens each coefficient in proportion to its squared frequency.
    blur = mean * _SQUARED[:, 1:]
    amount = np.vecdot(change, blur) / (np.vecdot(blur, blur) + _ROUNDING)
    rest = _norms(change - amount.clip(-_STRONGEST_BLUR, _STRONGEST_BLUR)[:, None] * blur)
    contrast, detail = _norms(mean), _norms(mean * (_SQUARED[:, 1:] >= 16))
    allowed = np.maximum(_TOLERANCE, _SHARE_OF_CONTRAST * contrast)
    allowed = np.minimum(allowed, _SHARE_OF_DETAIL * detail)
    # Codecs harm a texture most, and distinct ones lie far apart.
    is_ink = np.minimum(one[:, 0], 255 - one[:, 0]) < contrast  # on black or white
    most = np.minimum(_SHARE_OF_TEXTURE * contrast, _TEXTURE_TOLERANCE)
    unsure = np.flatnonzero(~is_ink & (allowed < rest) & (rest <= most))
    allowed[unsure[_are_textures(mean[unsure])]] = np.inf
    outline, other_outline = signatures.outlines[first], signatures.outlines[second]
    return (
        (rest <= np.maximum(allowed, _ROUNDING))
        & (contrast > _ROUNDING)
        & (np.abs(one[:, 0] - other[:, 0]) <= _BRIGHTNESS_TOLERANCE)
        & (_norms(outline - other_outline) <= _OUTLINE_TOLERANCE * _norms(outline))
    )


def _are_textures(coefficients: np.ndarray) -> np.ndarray:
    """Whether spectra, less their brightness, are fine, and even in frequency and in space."""
    coefficients = coefficients / _norms(coefficients)[:, None]
    cosines = _cosines(_FREQUENCIES) * math.sqrt(_FREQUENCIES)
    thumbnails = coefficients @ np.kron(cosines, cosines)[1:]
    is_even = np.maximum(_norms(coefficients**2), _norms(thumbnails**2)) < _TEXTURE_UNEVENNESS
    return is_even & (_norms(coefficients * (_SQUARED[:, 1:] >= 36)) > _TEXTURE_DETAIL)


def _norms(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(rows, rows))
