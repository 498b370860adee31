"""The ROI files of Fiji and ImageJ."""

import io
import os
import zipfile
from pathlib import Path
from typing import BinaryIO

import numpy as np

from deepconv import files
from deepconv.data.annotations import outlines
from deepconv.data.io.files import PathLike

# The steps of a composite ROI's path, as Java numbers them.
_MOVE, _LINE, _CLOSE = 0, 1, 4
# ImageJ reads a ROI's place from 16 bits.
_LARGEST_COORDINATE = 60_535


def write_rois(path: PathLike | BinaryIO, labels: np.ndarray) -> None:
    """Writes, or replaces, a ROI set that outlines each object of a label image exactly.

    Args:
        path: A name, which Fiji expects to end in ".zip"; or an open file.
        labels: (height, width) integers: each object's own number from 1, which names its ROI. An
            object with holes, or in several parts, becomes one composite ROI.
    """
    if isinstance(path, str | os.PathLike):
        files.write_bytes(Path(path), _roi_set(labels))
    else:
        path.write(_roi_set(labels))


def _roi_set(labels: np.ndarray) -> bytes:
    from scipy import ndimage

    labels = np.asarray(labels)
    if labels.ndim != 2 or labels.dtype.kind not in "iu":
        raise ValueError(
            f"labels must be (height, width) integers, not {labels.shape} {labels.dtype}."
        )
    if max(labels.shape) > _LARGEST_COORDINATE:
        raise ValueError(
            f"Fiji's ROI files reach {_LARGEST_COORDINATE:,} pixels, and the image is "
            f"{labels.shape[1]}x{labels.shape[0]}. Cut it into parts."
        )
    boxes, content = ndimage.find_objects(labels), io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for number, box in enumerate(boxes, 1):
            if box is not None:
                name = str(number).zfill(len(str(len(boxes))))
                encoded = _encoded(name, labels[box] == number, *box)
                archive.writestr(zipfile.ZipInfo(f"{name}.roi"), encoded, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def _encoded(name: str, mask: np.ndarray, rows: slice, columns: slice) -> bytes:
    from roifile import ROI_TYPE, ImagejRoi

    roi = ImagejRoi(
        name=name, top=rows.start, left=columns.start, bottom=rows.stop, right=columns.stop
    )
    rings = outlines.traced(mask)
    if len(rings) == 1:
        roi.roitype = ROI_TYPE.TRACED
        roi.integer_coordinates, roi.n_coordinates = rings[0], len(rings[0])
    else:
        path = np.concatenate([_path(ring + np.array([roi.left, roi.top])) for ring in rings])
        roi.roitype, roi.multi_coordinates, roi.shape_roi_size = ROI_TYPE.RECT, path, len(path)
    return roi.tobytes()


def _path(ring: np.ndarray) -> np.ndarray:
    steps = np.column_stack([[_MOVE] + [_LINE] * (len(ring) - 1), ring])
    return np.append(steps, _CLOSE).astype(np.float32)
