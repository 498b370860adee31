"""Each preprocessing step, beside scikit-image."""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import jax
import numpy as np
from skimage import color, exposure, filters, transform, util

from benchmarks.runner import timing
from benchmarks.runner.timing import Record
from deepconv import host, image
from deepconv.data import load

Method = Callable[[np.ndarray], np.ndarray]

PEER_IMAGES = 512
PEER_BATCH = 32  # scikit-image gets float32 batches that fit the cache, wherever it takes batches


def on_lightness(method: Method, images: np.ndarray) -> np.ndarray:
    lab = color.rgb2lab(images)
    lab[..., 0] = [100 * method(plane) for plane in np.clip(lab[..., 0] / 100, 0, 1)]
    return color.lab2rgb(lab)


def imadjust(plane: np.ndarray) -> np.ndarray:
    return exposure.rescale_intensity(plane, tuple(np.percentile(plane, (1, 99))), (0, 1))


def blur(images: np.ndarray, size: int, sigma: float) -> np.ndarray:
    return filters.gaussian(images, sigma=(0, sigma, sigma, 0), truncate=size // 2 / sigma)


def conorm(images: np.ndarray) -> np.ndarray:
    response = blur(images, 5, 0.5) - blur(images, 5, 2)
    rms = np.sqrt((response**2).mean(axis=(1, 2, 3), keepdims=True))
    return np.clip(0.5 + response / (6 * np.maximum(rms, 0.001)), 0, 1)


def local_contrast_norm(images: np.ndarray) -> np.ndarray:
    centred = images - blur(images, 7, 2)
    spread = np.sqrt(blur(centred**2, 7, 2))
    return centred / np.maximum(spread, spread.mean(axis=(1, 2), keepdims=True).clip(0.001))


def edge_maps(images: np.ndarray) -> np.ndarray:
    kernels = [filters.sobel_h, filters.sobel_v, filters.scharr_h, filters.scharr_v]
    edges = [[kernel(m) for kernel in kernels for m in x.transpose(2, 0, 1)] for x in images]
    return np.concatenate([images, np.moveaxis(np.array(edges), 1, -1)], axis=-1)


def hat_maps(images: np.ndarray) -> np.ndarray:
    def hat(x: np.ndarray) -> np.ndarray:
        return blur(x, 13, 13 / 18) - blur(x, 13, 13 / 6)

    response = (
        hat(images) / hat(np.repeat(np.arange(2, dtype=np.float32), 13).reshape(1, 1, -1, 1)).max()
    )
    return np.concatenate([images, response.clip(0), (-response).clip(0)], axis=-1)


def resize(images: np.ndarray) -> np.ndarray:
    return np.stack([transform.resize(x, (32, 32), order=1) for x in images])


PEERS: dict[image.Step, Method | None] = {
    image.Imadjust(): partial(on_lightness, imadjust),
    image.Histeq(): partial(on_lightness, exposure.equalize_hist),
    image.Clahe(): partial(on_lightness, exposure.equalize_adapthist),
    image.Conorm(): conorm,
    image.LocalContrastNorm(): local_contrast_norm,
    image.GlobalContrastNorm(): None,
    image.NormalizeWidth(20): None,
    image.Resize(32, 32): resize,
    image.EdgeMaps(): edge_maps,
    image.HatMaps(13): hat_maps,
}


def steps(folder: Path, data: str, images: int) -> Iterator[Record]:
    """Gives each step a fresh process, so that the peak memory is its own."""
    np.save(folder / "images.npy", load(data)[0].images[:images])
    for step in PEERS:
        yield from timing.in_fresh_process(_measure, step, folder / "images.npy")


def _measure(step: image.Step, path: Path) -> list[Record]:
    """Takes the better of two runs of a step, each with its compilation, and times its peer."""
    raw, peer, name = np.load(path), PEERS[step], type(step).__name__
    # A step that adds channels gets fewer images, so that no result outgrows the set as floats.
    values = jax.eval_shape(step, raw[:1].astype(np.float32)).size
    raw = raw[: max(1, len(raw) * raw[0].size // values)]
    times = []
    for _ in range(2):
        jax.clear_caches()
        times.append(timing.timed(lambda: image.preprocess_all([step], raw)))
    ours = _record("deepconv", name, times, len(raw)) | {"peak_megabytes": timing.megabytes()}
    if peer is None:
        return [ours]
    sample = raw[:: max(1, len(raw) // PEER_IMAGES)][:PEER_IMAGES]
    theirs = _record("scikit-image", name, _peer_times(peer, sample), len(sample))
    return [ours | {"speedup": ours["images_per_second"] / theirs["images_per_second"]}, theirs]


def _peer_times(method: Method, raw: np.ndarray) -> list[float]:
    """Two runs on one thread, and two on every core."""
    warnings.filterwarnings("ignore", "Conversion from CIE-LAB")
    batches = [raw[start : start + PEER_BATCH] for start in range(0, len(raw), PEER_BATCH)]

    def run(threads: int) -> None:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda batch: method(util.img_as_float32(batch)), batches))

    return [timing.timed(partial(run, threads)) for threads in (1, host.core_count()) * 2]


def _record(side: str, name: str, times: list[float], images: int) -> Record:
    rate = {"images": images, "images_per_second": images / min(times)}
    return timing.record(side, name, times, min) | rate
