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
SQUARED_FREQUENCIES = (np.indices((8, 8), np.float32) ** 2).sum(axis=0).reshape(1, -1)
_BANDS = (np.digitize(SQUARED_FREQUENCIES.T, [1, 20]) == [[1, 2]]).astype(np.float32)
_VALUES_AT_ONCE = 1 << 17  # As floats, these stay in a processor's cache.
_PAIRS_AT_ONCE = 2048
# How far two spectra may differ, as a root mean square on a scale of 255: what JPEG adds down to a
# quality of about 50. The nearest distinct digits of MNIST lie just beyond it.
_TOLERANCE, _SHARE_OF_CONTRAST, _SHARE_OF_DETAIL = 1.5, 0.035, 0.17
_TEXTURE_TOLERANCE, _SHARE_OF_TEXTURE = 6, 0.25
_TEXTURE_DETAIL, _TEXTURE_UNEVENNESS = 0.48, 0.26
_BRIGHTNESS_TOLERANCE = 4
# Halving 28 pixels, and enlarging them again, is a blur of 0.006 to 0.01.
_STRONG_BLUR, _STRONGEST_BLUR, _ALIASING = 0.005, 0.012, 0.06
_OUTLINE_TOLERANCE = 0.2
ROUNDING = 0.01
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
    if (known := lazy.remembered(images, "hashes")) is not None:
        return known
    digests = (hashlib.sha256(one.tobytes()).digest()[:8] for c in lazy.chunks(images) for one in c)
    return np.frombuffer(b"".join(digests), "<u8")


def find(signatures: Signatures, images: lazy.LazyImages) -> np.ndarray:
    """For each example, the first one of which it is a copy; itself, if there is none.

    Images that are only nearly equal are copies if they have the same label. Equal ones are,
    whatever their labels. Blank ones never are.
    """
    count = len(signatures.labels)
    alike, is_frame = alike_groups(signatures)
    rows = np.flatnonzero(np.bincount(alike, minlength=count)[alike] > 1)
    near = rows[~is_frame[rows]]
    pairs = [links(near, alike[near].astype(np.int64) << 32 | signatures.labels[near])]
    if signatures.outlines.size:  # Equal images with other masks were not found alike.
        rows = np.flatnonzero(contrast_of(signatures.spectra) > ROUNDING)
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


def alike_groups(signatures: Signatures) -> tuple[np.ndarray, np.ndarray]:
    """For each example, the first one that it is nearly equal to, and whether it is a frame.

    Frames of one scene are nearly equal too, but their small differences are what matters. They
    are many versions of an image that have several labels, or that make up most of their class.
    """
    labels, count = signatures.labels, len(signatures.labels)
    firsts = connected(count, _alike_pairs(signatures))
    sizes = np.bincount(firsts, minlength=count)
    rows = np.flatnonzero(sizes[firsts] > _MOST_VERSIONS_WITH_TWO_LABELS)
    keys = np.ascontiguousarray(signatures.spectra[rows, 9:37:9], np.float16).view(np.uint64)
    versions = np.bincount(firsts[rows[np.unique(keys, return_index=True)[1]]], minlength=count)
    is_mixed = np.bincount(firsts, labels != labels[firsts], count) > 0
    _, classes, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    fills_class = (versions > _MOST_VERSIONS) & (2 * sizes > class_sizes[classes])
    return firsts, (fills_class | (is_mixed & (versions > _MOST_VERSIONS_WITH_TWO_LABELS)))[firsts]


def contrast_of(spectra: np.ndarray) -> np.ndarray:
    """The root mean square of each spectrum, without its brightness."""
    return _norms(spectra[:, 1:])


def tolerance(spectra: np.ndarray) -> np.ndarray:
    """How far from each spectrum that of a copy may lie, unless it is a texture."""
    detail = _norms(spectra * (SQUARED_FREQUENCIES >= 16))
    allowed = np.maximum(_TOLERANCE, _SHARE_OF_CONTRAST * contrast_of(spectra))
    return np.minimum(allowed, _SHARE_OF_DETAIL * detail)


def are_textures(spectra: np.ndarray, slack: float = 1) -> np.ndarray:
    """Whether spectra are fine, and even in frequency and in space, to within a factor `slack`."""
    contrast, brightness = contrast_of(spectra), spectra[:, 0]
    is_ink = np.minimum(brightness, 255 - brightness) < contrast  # on black or white
    unit = spectra[:, 1:] / (contrast + ROUNDING)[:, None]
    cosines = _cosines(_FREQUENCIES) * math.sqrt(_FREQUENCIES)
    thumbnails = unit @ np.kron(cosines, cosines)[1:]
    is_even = np.maximum(_norms(unit**2), _norms(thumbnails**2)) < _TEXTURE_UNEVENNESS * slack
    is_fine = _norms(unit * (SQUARED_FREQUENCIES[:, 1:] >= 36)) > _TEXTURE_DETAIL / slack
    return is_even & is_fine & ~is_ink


def _stored_spectra(images: lazy.LazyImages) -> np.ndarray:
    """Files that are read on demand bring their spectra, which saves decoding them again."""
    if (known := lazy.remembered(images, "spectra")) is not None:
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
    # A blur changes high frequencies most.
    planes *= (SQUARED_FREQUENCIES > 0).T / (1 + SQUARED_FREQUENCIES.T / 50)
    sample = spectra[:: count // 4096 + 1]
    # The extra blur keeps the noise in smooth images from being magnified.
    sharpness = np.median(_sharpness(sample)) - _STRONG_BLUR

    def heights(part: np.ndarray) -> np.ndarray:
        """At one sharpness, at which an image and its blurred copy are alike."""
        factors = np.exp((sharpness - _sharpness(part))[:, None] * SQUARED_FREQUENCIES)
        return (part * factors) @ planes

    # Planes near the mean separate similar digits. Planes right through it would also separate
    # the frames of one scene, which must meet here in order to be counted.
    middle = 0.8 * heights(sample).mean(0, keepdims=True)
    parts = np.array_split(spectra, spectra.size // _VALUES_AT_ONCE + 1)
    codes = np.concatenate([np.packbits(heights(part) > middle) for part in parts]).view(np.uint64)
    orders = [np.argsort(codes << turn | codes >> 64 - turn) for turn in range(4, 64, 8)]
    found = []
    for order in [*orders, np.argsort(spectra @ planes[:, 0])]:  # In the last, equal images meet.
        ordered = codes[order]
        for gap in (1, 2):
            differing = np.bitwise_count(ordered[gap:] ^ ordered[:-gap])
            at = np.flatnonzero(differing <= _MOST_DIFFERING_BITS)
            first, second = order[at], order[at + gap]
            found.append(np.minimum(first, second) * count + np.maximum(first, second))
    pairs = np.sort(np.concatenate(found))
    return np.stack(np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], count))


def _sharpness(spectra: np.ndarray) -> np.ndarray:
    """What a blur lowers by about its own amount, from the energy of two bands of frequencies."""
    low, high = (spectra**2 @ _BANDS + ROUNDING).T
    return np.log(high / low) / 60  # The bands' squared frequencies lie about 30 apart.


def _are_alike(signatures: Signatures, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    one, other = signatures.spectra[first], signatures.spectra[second]
    middle = (one + other) / 2
    mean, change = middle[:, 1:], (one - other)[:, 1:]
    # A slight blur weakens each coefficient in proportion to its squared frequency.
    blur = mean * SQUARED_FREQUENCIES[:, 1:]
    amount = np.vecdot(change, blur) / (np.vecdot(blur, blur) + ROUNDING)
    rest = _norms(change - amount.clip(-_STRONGEST_BLUR, _STRONGEST_BLUR)[:, None] * blur)
    contrast, allowed = _norms(mean), tolerance(middle)
    # Shrinking a small image adds aliasing too. Distinct ones hardly differ by so strong a blur.
    aliasing = np.minimum(_ALIASING * contrast, 2 * allowed)
    allowed = np.maximum(allowed, aliasing * (abs(amount) > _STRONG_BLUR))
    # Codecs harm a texture most, and distinct ones lie far apart.
    most = np.minimum(_SHARE_OF_TEXTURE * contrast, _TEXTURE_TOLERANCE)
    unsure = np.flatnonzero((allowed < rest) & (rest <= most))
    allowed[unsure[are_textures(middle[unsure])]] = np.inf
    outline, other_outline = signatures.outlines[first], signatures.outlines[second]
    return (
        (rest <= np.maximum(allowed, ROUNDING))
        & (contrast > ROUNDING)
        & (np.abs(one[:, 0] - other[:, 0]) <= _BRIGHTNESS_TOLERANCE)
        & (_norms(outline - other_outline) <= _OUTLINE_TOLERANCE * _norms(outline))
    )


def _norms(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(rows, rows))
