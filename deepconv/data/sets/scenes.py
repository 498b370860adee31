"""Scenes of cubes and cylinders among clutter. This code renders them; none is a photograph."""

from pathlib import Path

import numpy as np

from deepconv.data.dataset import Dataset, Splits

CLASSES = ("background", "cube", "cylinder")
SIZE = 128
_FINE = 3  # drawn this much larger, and then shrunk, for smooth edges
_PLACES = 7
_CORNERS = {"cube": 4, "cylinder": 24, "pyramid": 4, "cone": 24}
_ODDS = (0.33, 0.33, 0.17, 0.17)

_Face = tuple[list[tuple[float, float]], float]


def read(folder: Path) -> Splits:
    """200 training and 100 test scenes, the same on every call."""
    return Splits(render(200, seed=0), test=render(100, seed=1))


def render(count: int, *, seed: int) -> Dataset:
    """Grey scenes with instance masks. Cones, pyramids and flat patches are background."""
    rng = np.random.default_rng(seed)
    images, labels, instances = map(
        np.stack, zip(*(_scene(rng) for _ in range(count)), strict=True)
    )
    return Dataset(
        images[..., None], labels, CLASSES, source="Rendered scenes", instances=instances
    )


def _scene(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    from PIL import Image, ImageDraw

    size = (SIZE * _FINE,) * 2
    ground = Image.fromarray(rng.integers(60, 160, (5, 5), np.uint8))
    picture, numbers = ground.resize(size, Image.Resampling.BICUBIC), Image.new("L", size)
    brush, marker = ImageDraw.Draw(picture), ImageDraw.Draw(numbers)
    for centre in rng.uniform(0, size[0], (10, 1, 2)):
        corners = centre + rng.normal(0, 9 * _FINE, (4, 2))
        brush.polygon(corners.ravel().tolist(), int(rng.integers(30, 200)))
    places: list[np.ndarray] = []
    for place in rng.uniform(10, SIZE - 10, (3 * _PLACES, 2)):
        if len(places) < _PLACES and all(np.hypot(*(place - other)) > 18 for other in places):
            places.append(place)
    light, tilt, labels = rng.uniform(0, np.pi), rng.uniform(0.4, 0.8), [0]
    for place in sorted(places, key=lambda place: place[1]):  # far ones first
        kind = str(rng.choice(list(_CORNERS), p=_ODDS))
        labels.append(CLASSES.index(kind) if kind in CLASSES else 0)
        paint = rng.uniform(110, 250)
        for outline, shade in _faces(rng, kind, place, light, tilt):
            brush.polygon(outline, round(paint * shade))
            marker.polygon(outline, len(labels) - 1 if labels[-1] else 0)
    noisy = np.asarray(picture.reduce(_FINE)) + rng.normal(0, 5, (SIZE, SIZE))
    instances = np.asarray(numbers)[_FINE // 2 :: _FINE, _FINE // 2 :: _FINE]
    return noisy.clip(0, 255).astype(np.uint8), np.array(labels)[instances], instances


def _faces(
    rng: np.random.Generator, kind: str, place: np.ndarray, light: float, tilt: float
) -> list[_Face]:
    """The outline and brightness of each face that the camera sees, in drawing order."""
    corners, pointed = _CORNERS[kind], kind not in CLASSES
    radius = rng.uniform(7, 10) * (1 if corners == 4 else 0.8)
    height = radius * (2**0.5 if kind == "cube" else rng.uniform(1.6, 2.4))
    angles = rng.uniform(0, 2 * np.pi) + np.arange(corners + 1) * 2 * np.pi / corners
    ring = radius * np.column_stack([np.cos(angles), np.sin(angles) * np.sin(tilt)])
    rise = np.array([0, height * np.cos(tilt) / 2])
    low, high = (
        [*map(tuple, (_FINE * points).tolist())]
        for points in (place + ring + rise, place + ring * (not pointed) - rise)
    )
    normals = (angles[:-1] + angles[1:]) / 2
    sides: list[tuple[list[tuple[float, float]], float]] = [
        ([low[i], low[i + 1], high[i + 1], high[i]], 0.5 + 0.35 * np.cos(normals[i] - light))
        for i in np.argsort(np.sin(normals))
    ]
    return sides if pointed else [*sides, (high, 1.0)]
