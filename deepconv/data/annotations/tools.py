"""Finds the files that annotation tools wrote, and tells by their content which tool it was."""

import contextlib
import gzip
import io
import itertools
import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from deepconv.data import limits
from deepconv.data.annotations import coco, fiji, labelme, qupath, voc
from deepconv.data.annotations.shapes import Drawing
from deepconv.data.io import files

SUFFIXES = (".roi", ".zip", ".xml", ".json", ".geojson", ".geojson.gz")
NAMES = "Fiji, Cell Counter, QuPath, LabelMe, COCO or Pascal VOC"
_MOST_FILES_SAMPLED = 20


def read_all(source: Path) -> dict[Path, list[Drawing]]:
    """What each label file in a folder says, or one file. Other files are passed over."""
    found, problems = {}, []
    for path in _candidates(source):
        try:
            if drawings := read(path):
                found[path] = drawings
        except ValueError as error:
            problems.append(str(error))
    files.refuse("These label files cannot be read. Export them again, or remove them:", problems)
    return found


def holds_labels(source: Path) -> bool:
    """Whether one of the first few files that could be a tool's is one."""
    for path in itertools.islice(_candidates(source), _MOST_FILES_SAMPLED):
        with contextlib.suppress(ValueError):
            if any(drawing.shapes for drawing in read(path)):
                return True
    return False


def read(path: Path) -> list[Drawing]:
    """A drawing for each image in a file; none if it is no tool's."""
    try:
        return _drawings(path)
    except ImportError, MemoryError:
        raise
    except KeyError as error:
        raise ValueError(f"{path}: an entry lacks {error}") from None
    except Exception as error:  # Parsers raise errors of many types for damaged files.
        raise ValueError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _candidates(source: Path) -> Iterator[Path]:
    names = files.walk(source) if source.is_dir() else [str(source)]
    return filter(Path.is_file, (Path(name) for name in names if name.lower().endswith(SUFFIXES)))


def _drawings(path: Path) -> list[Drawing]:
    suffix = path.suffix.lower()
    if suffix == ".zip":
        return _from_archive(path)
    limits.check_file_bytes(path.stat().st_size)
    content = _inflated(path) if suffix == ".gz" else path.read_bytes()
    if suffix == ".roi":
        return [fiji.read_rois([content])]
    if suffix == ".xml":
        return _from_xml(content)
    return _from_json(content, is_geojson=suffix != ".json")


def _inflated(path: Path) -> bytes:
    content = io.BytesIO()
    with gzip.open(path) as file:
        while chunk := file.read(1 << 24):
            limits.check_file_bytes(content.tell() + content.write(chunk))
    return content.getvalue()


def _from_archive(path: Path) -> list[Drawing]:
    """A ROI set, which may be empty, or the one GeoJSON file that QuPath compressed."""
    with zipfile.ZipFile(path) as archive:
        entries = [
            entry
            for entry in archive.infolist()
            if not (entry.is_dir() or any(map(files.is_hidden, entry.filename.split("/"))))
        ]
        suffixes = [Path(entry.filename).suffix.lower() for entry in entries]
        if suffixes != [".geojson"] and set(suffixes) - {".roi"}:
            return []
        limits.check_file_bytes(sum(entry.file_size for entry in entries))
        if suffixes == [".geojson"]:
            return _from_json(archive.read(entries[0]), is_geojson=True)
        return [fiji.read_rois(map(archive.read, entries))]


def _from_xml(content: bytes) -> list[Drawing]:
    if b"<CellCounter_Marker_File" in content:  # It writes names as they are, "H&E" too.
        content = re.sub(rb"&(?!(?:amp|lt|gt|quot|apos|#\w+);)", b"&amp;", content)
    root = ElementTree.fromstring(content.lstrip())
    if root.tag == "CellCounter_Marker_File":
        return [fiji.read_markers(root)]
    return [voc.read(root)] if root.tag == "annotation" else []


def _from_json(content: bytes, *, is_geojson: bool) -> list[Drawing]:
    document = json.loads(content)
    if is_geojson or qupath.recognizes(document):
        return [qupath.read(document)]
    if labelme.recognizes(document):
        return [labelme.read(document)]
    return coco.read(document) if coco.recognizes(document) else []
