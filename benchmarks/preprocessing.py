"""Times each preprocessing step on the GTSRB training signs, beside scikit-image.

python -m benchmarks.preprocessing [--json FILE] [--images N] [--data_dir DIR]
"""

import argparse
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from skimage import color, exposure, filters, transform, util

from benchmarks import memory
from benchmarks.standalone import in_fresh_process, setting, timed
from deepconv import data, files, host, image

Method = Callable[[np.ndarray], np.ndarray]

PEER_IMAGES = 512
PEER_BATCH = 32  # scikit-image gets float32 batches that fit the cache, wherever it takes batches
CORES = host.core_count()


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


def peer_speed(method: Method, raw: np.ndarray) -> float:
    """Returns images per second: the best of two runs on one thread and two on every core."""
    warnings.filterwarnings("ignore", "Conversion from CIE-LAB")
    batches = [raw[start : start + PEER_BATCH] for start in range(0, len(raw), PEER_BATCH)]

    def run(threads: int) -> None:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda batch: method(util.img_as_float32(batch)), batches))

    return len(raw) / min(timed(partial(run, threads)) for threads in (1, CORES) * 2)


def measure(step: image.Step, signs: Path) -> dict[str, Any]:
    """Takes the better of two runs of a step, each with its compilation, and times its peer."""
    raw, peer = np.load(signs), PEERS[step]
    # A step that adds maps gets fewer images, so that no result is larger than the signs as floats.
    values = jax.eval_shape(step, raw[:1].astype(np.float32)).size
    raw = raw[: max(1, len(raw) * raw[0].size // values)]
    runs = []
    for _ in range(2):
        jax.clear_caches()
        runs.append(timed(lambda: image.preprocess_all([step], raw)))
    elapsed = min(runs)
    peak = memory.peak_bytes()
    sample = raw[:: max(1, len(raw) // PEER_IMAGES)][:PEER_IMAGES]
    speed = peer_speed(peer, sample) if peer else None
    return {
        "step": repr(step),
        "images": len(raw),
        "seconds": [round(run, 3) for run in runs],
        "images_per_second": round(len(raw) / elapsed),
        "peer_images": len(sample) if peer else None,
        "peer_images_per_second": round(speed) if speed else None,
        "ratio": round(len(raw) / elapsed / speed, 2) if speed else None,
        "peak_memory_gb": round(peak / 1e9, 2),
    }


def measure_all(raw: np.ndarray) -> Iterator[dict[str, Any]]:
    """Gives each step a fresh process, so that the peak memory is its own."""
    with tempfile.TemporaryDirectory() as folder:
        signs = Path(folder) / "signs.npy"
        np.save(signs, raw)
        for step in PEERS:
            yield in_fresh_process(measure, step, signs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="write the results to this file")
    parser.add_argument("--images", type=int, help="use only this many signs")
    parser.add_argument("--data_dir", help="the folder that holds gtsrb/")
    flags = parser.parse_args()
    if flags.images is not None and flags.images < 1:
        parser.error(f"--images must be at least 1, got {flags.images}")

    train, _ = data.load("gtsrb", data_dir=flags.data_dir)
    raw = np.asarray(train.images[: flags.images])
    print(f"Images per second. scikit-image is timed on at most {PEER_IMAGES} of the signs.\n")
    print(
        "| Step | Images | deepconv | scikit-image | Ratio | Peak GB |\n|---|--:|--:|--:|--:|--:|"
    )
    rows = []
    for step, row in zip(PEERS, measure_all(raw), strict=True):
        rows.append(row)
        keys = ("images", "images_per_second", "peer_images_per_second", "ratio", "peak_memory_gb")
        cells = (f"{row[key]:,}" if row[key] else "" for key in keys)
        print(f"| `{type(step).__name__}` | {' | '.join(cells)} |", flush=True)

    if flags.json:
        report = setting("preprocessing", sys.argv[1:], ["scikit-image"])
        files.write_json(flags.json, report | {"data": train.source, "rows": rows})


if __name__ == "__main__":
    main()
