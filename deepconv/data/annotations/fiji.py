"""The ROI files of Fiji and ImageJ, and the XML files of Fiji's Cell Counter.

ImageJ puts the corners of areas on the pixels' corners, but counts points from the first pixel's
centre.
"""

import io
import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO
from xml.etree.ElementTree import Element

import numpy as np

from deepconv import files
from deepconv.data.annotations import outlines, shapes
from deepconv.data.annotations.shapes import Drawing, Shape
from deepconv.data.io.files import PathLike

if TYPE_CHECKING:
    from roifile import ImagejRoi

# The steps of a composite ROI's path, as Java numbers them.
_MOVE, _LINE, _CLOSE = 0, 1, 4
# ImageJ reads a ROI's place from 16 bits.
_LARGEST_COORDINATE = 60_535
# Words with perhaps a number after them. Names that programs make up do not have this form.
_WORD = r"(?:(?!ROI)[A-Z]{2,3}\d+[a-z]?(?:-(?= |$))?|[^\W\d_]+)\+?"  # or a marker, such as CD4+
_CLASS_IN_NAME = re.compile(rf"({_WORD}(?:[-_ ]{_WORD})*\*?)[-_ \d]*")
_NO_CLASS = ("roi", "selection")
_STEPS_OF_A_SPLINE = 32  # from each handle to the next


def read_rois(contents: Iterable[bytes]) -> Drawing:
    """Reads the `.roi` files of one image."""
    from roifile import ImagejRoi

    rois = [ImagejRoi.frombytes(content) for content in contents]
    shapes.check_planes({r.z_position for r in rois} - {0}, {r.t_position for r in rois} - {0})
    return Drawing([shape for roi in rois for shape in _shapes(roi)])


def read_markers(root: Element) -> Drawing:
    """Reads the markers of Cell Counter."""
    found = []
    for kind in root.iter("Marker_Type"):
        label = kind.findtext("Name") or f"Type {kind.findtext('Type', '1').strip()}"
        for marker in kind.iter("Marker"):
            x, y = (float(marker.findtext(f"Marker{axis}", "")) for axis in "XY")
            found.append(shapes.point(label, x + 0.5, y + 0.5))
    image = root.findtext("Image_Properties/Image_Filename", "")
    pages = {int(page.text or 1) for page in root.iter("MarkerZ")}
    last = max(pages) if len(pages) > 1 else 0
    return Drawing(found, image.removeprefix("Counter Window - "), pages=last)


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


def _shapes(roi: "ImagejRoi") -> Iterator[Shape]:
    from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE

    label, edges = _class_of(roi), (roi.left, roi.top, roi.right, roi.bottom)
    if roi.subtype in (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.IMAGE, ROI_SUBTYPE.ARROW):
        yield shapes.line("")
    elif roi.composite:
        yield shapes.polygon(label, roi.coordinates(multi=True))
    elif roi.roitype == ROI_TYPE.POINT:
        counters = [0] * roi.n_coordinates if roi.counters is None else roi.counters.tolist()
        for (x, y), counter in zip(np.asarray(roi.coordinates()).tolist(), counters, strict=True):
            yield shapes.point(f"Counter {counter}" if counter else label, x + 0.5, y + 0.5)
    elif roi.roitype == ROI_TYPE.OVAL:
        yield shapes.oval(label, *edges)
    elif roi.roitype == ROI_TYPE.RECT:
        yield shapes.box(label, *edges, corner=roi.rounded_rect_arc_size)
    elif roi.roitype in (ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED):
        ring = np.asarray(roi.coordinates(), float)
        is_spline = roi.options & ROI_OPTIONS.SPLINE_FIT
        yield shapes.polygon(label, [_spline(ring) if is_spline else ring])
    else:
        yield shapes.line(label)


def _class_of(roi: "ImagejRoi") -> str:
    named = _CLASS_IN_NAME.fullmatch(roi.name.removesuffix(".roi").strip())
    if named and named[1].lower() not in _NO_CLASS:
        return named[1]
    return f"Group {roi.group}" if roi.group else ""


def _spline(handles: np.ndarray) -> np.ndarray:
    """The closed curve that ImageJ shows, of which a file has only the handles."""
    from scipy.interpolate import CubicSpline

    closed = np.concatenate([handles, handles[:1]])
    steps = np.sqrt(np.linalg.norm(np.diff(closed, axis=0), axis=1)).clip(1e-3)
    knots = np.cumulative_sum(steps, include_initial=True)
    curve = CubicSpline(knots, closed, bc_type="periodic")
    return curve(np.linspace(0, knots[-1], _STEPS_OF_A_SPLINE * len(handles), endpoint=False))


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
    return np.concatenate([steps.ravel(), [_CLOSE]], dtype=np.float32)
