"""Labels as annotation tools write them."""

import base64
import gzip
import io
import json
import zipfile
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import roifile
from PIL import Image
from pycocotools import mask as coco_masks
from scipy import ndimage
from skimage.measure import points_in_poly

from deepconv import data
from deepconv.data.annotations import fiji, objects, outlines, tools
from tests.data.helpers import save

SIZE = HEIGHT, WIDTH = 30, 44
LABELS = np.zeros(SIZE, np.int32)
LABELS[2:13, 3:16] = 1
LABELS[5:10, 6:13] = 0  # a hole
LABELS[6:8, 8:11] = 2  # in it
LABELS[2:9, 16:21] = LABELS[20:23, 0:4] = 3  # in two parts, of which one touches the first
LABELS[15:, 30:] = 4 * np.tri(15, 14, dtype=int)
PLACES = np.array([[3, 4], [10, 21], [17, 9], [26, 40]])


def box(x0, y0, x1, y1):
    return [[x0, y0], [x1, y0], [x1, y1], [x0, y1]]


def each_object():
    return [number == LABELS for number in range(1, LABELS.max() + 1)]


def polygons(mask):
    """Each part's rings, the outer one first."""
    parts, count = ndimage.label(mask)
    traced = (outlines.traced(parts == number) for number in range(1, count + 1))
    return [[ring.tolist() for ring in sorted(rings, key=np.ptp)[::-1]] for rings in traced]


def keyhole(rings):
    """One ring, with a cut to each hole."""
    return [corner for ring in rings for corner in [*ring, ring[0], rings[0][0]]]


def feature(kind, coordinates, name=None, **properties):
    properties |= {"classification": {"name": name, "color": [1, 2, 3]}} if name else {}
    geometry = {"type": kind, "coordinates": coordinates}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def qupath(*features):
    return {"a.geojson": json.dumps({"type": "FeatureCollection", "features": features})}


def shape(kind, points, label="object", **fields):
    return {"label": label, "points": points, "shape_type": kind, "group_id": None} | fields


def labelme(*shapes, **fields):
    size = {"imageHeight": HEIGHT, "imageWidth": WIDTH}
    return {"a.json": json.dumps({"shapes": shapes, "imagePath": "..\\a.png"} | size | fields)}


def coco(*entries, name="all.json", image="a.png"):
    document = {
        "images": [{"id": 7, "file_name": image, "height": HEIGHT, "width": WIDTH}],
        "categories": [{"id": 0, "name": "unused"}, {"id": 3, "name": "object"}],
        "annotations": [{"image_id": 7, "category_id": 3} | entry for entry in entries],
    }
    return {name: json.dumps(document)}


def compressed(mask):
    runs = coco_masks.encode(np.asfortranarray(mask, np.uint8))
    return {"segmentation": runs | {"counts": runs["counts"].decode()}}


def uncompressed(mask):
    changes = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False))
    counts = np.diff([0, *changes, mask.size]).tolist()
    return {"segmentation": {"size": mask.shape, "counts": counts}}


def voc(*boxes, name="a.xml"):
    entries = "".join(
        f"<object><name>object</name><difficult>{len(rest)}</difficult><bndbox><xmin>{x0}</xmin>"
        f"<ymin>{y0}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
        for x0, y0, x1, y1, *rest in boxes
    )
    return {name: f"<annotation><filename>old name</filename>{entries}</annotation>"}


def cell_counter(places, name="CellCounter_a.xml"):
    markers = "".join(
        f"<Marker><MarkerX>{x}</MarkerX><MarkerY>{y}</MarkerY><MarkerZ>1</MarkerZ></Marker>"
        for y, x in places
    )
    return {
        name: "<CellCounter_Marker_File><Image_Properties><Image_Filename>Counter Window - H&E.png"
        "</Image_Filename></Image_Properties><Marker_Data><Marker_Type><Type>1</Type><Name>object"
        f"</Name>{markers}</Marker_Type><Marker_Type><Type>2</Type></Marker_Type></Marker_Data>"
        "</CellCounter_Marker_File>"
    }


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def roi_set(labels=LABELS):
    fiji.write_rois(file := io.BytesIO(), labels)
    return file.getvalue()


def zipped(name, content):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return file.getvalue()


def point_roi(places):
    roi = roifile.ImagejRoi.frompoints(places[:, ::-1])
    roi.roitype = roifile.ROI_TYPE.POINT
    return roi.tobytes()


def dots(width):
    marked = np.zeros(SIZE, bool)
    marked[tuple(PLACES.T)] = True
    return png(ndimage.maximum_filter(marked, width))


def labelme_mask(mask):
    (rows, columns), *_ = ndimage.find_objects(1 * mask)
    corners = [[columns.start, rows.start], [columns.stop - 1, rows.stop - 1]]
    return shape("mask", corners, mask=base64.b64encode(png(mask[rows, columns])).decode())


def folder(root, contents, images=("a.png",)):
    for number, name in enumerate(images):
        save(root / name, np.full(SIZE, number, np.uint8))
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


GEOJSON = qupath(*(feature("MultiPolygon", polygons(mask)) for mask in each_object()))
OUTLINES = {
    "mask": {"a_mask.png": png(LABELS.astype(np.uint8))},
    "fiji": {"a_RoiSet.zip": roi_set()},
    "qupath": GEOJSON,
    "qupath list": {"a.json": json.dumps(json.loads(GEOJSON["a.geojson"])["features"])},
    "qupath gzip": {"a.geojson.gz": gzip.compress(GEOJSON["a.geojson"].encode())},
    "qupath zip": {"a.geojson.zip": zipped("a.geojson", GEOJSON["a.geojson"])},
    "labelme": labelme(
        *(
            shape("polygon", ring, "_background_" if is_hole else "object", group_id=number)
            for number, mask in enumerate(each_object())
            for rings in polygons(mask)
            for is_hole, ring in enumerate(rings)
        )
    ),
    "labelme masks": labelme(*map(labelme_mask, each_object())),
    "coco polygons": coco(
        *(
            {"segmentation": [np.ravel(keyhole(rings)).tolist() for rings in polygons(mask)]}
            for mask in each_object()
        )
    ),
    "coco compressed": coco(*map(compressed, each_object())),
    "coco runs": coco(*map(uncompressed, each_object())),
}
CSV_BOXES = "".join(f"a.png,{x - 1},{y - 2},{x + 2},{y + 3}\n" for y, x in PLACES)
POINTS = {
    "dots": {"a_dots.png": dots(1)},
    "thick dots": {"dots/a.png": dots(3)},
    "csv": {"p.csv": "path,x,y\n" + "".join(f"a.png,{x},{y}\n" for y, x in PLACES)},
    "csv boxes": {"p.csv": "path,xmin,ymin,xmax,ymax\n" + CSV_BOXES},
    "fiji": {"a.roi": point_roi(PLACES)},
    "cell counter": cell_counter(PLACES),
    "qupath": qupath(feature("MultiPoint", (PLACES[:, ::-1] + 0.9).tolist())),
    "labelme": labelme(*(shape("point", [[x + 0.1, y]]) for y, x in PLACES.tolist())),
    "labelme boxes": labelme(
        *(shape("rectangle", [[x + 2, y - 2], [x - 1, y + 3]]) for y, x in PLACES.tolist())
    ),
    "coco boxes": coco(*({"bbox": [x - 1, y - 2, 3, 5]} for y, x in PLACES.tolist())),
    "voc": voc(*((x, y - 1, x + 2, y + 3) for y, x in PLACES)),
}


@pytest.mark.parametrize("name", OUTLINES)
def test_every_format_gives_the_same_outlines(tmp_path, name):
    train = data.load_objects(folder(tmp_path, OUTLINES[name])).train
    assert (train.classes, train.reading) == (("background", "object"), {})
    np.testing.assert_array_equal(train.instances[0], LABELS)
    np.testing.assert_array_equal(data.load_masks(tmp_path).train.labels[0] > 0, LABELS > 0)


@pytest.mark.parametrize("name", POINTS)
def test_every_format_gives_the_same_points(tmp_path, name):
    train = data.load_objects(folder(tmp_path, POINTS[name]), radius=2).train
    assert (train.classes, train.reading) == (("background", "object"), {"radius": 2})
    np.testing.assert_array_equal(train.instances[0], objects.discs(SIZE, PLACES, 2))


def test_a_polygon_has_the_pixels_whose_centres_it_holds():
    rng, centres = np.random.default_rng(0), np.indices(SIZE)[::-1].reshape(2, -1).T + 0.5
    for _ in range(50):
        ring, found = rng.uniform(-10, 55, (rng.integers(3, 9), 2)), np.zeros(SIZE, bool)
        patch = outlines.inside([ring], SIZE)
        found[patch.box] = patch.mask
        np.testing.assert_array_equal(found.ravel(), points_in_poly(centres, ring))


@pytest.mark.parametrize("encode", [compressed, uncompressed])
def test_run_lengths_are_those_of_pycocotools(tmp_path, encode):
    rng = np.random.default_rng(0)
    for share in 0, 0.002, 0.01, 0.3, 0.9, 0.995, 1:
        mask, found = rng.random(SIZE) < share, np.zeros(SIZE, bool)
        (drawing,) = tools.read(folder(tmp_path, coco(encode(mask))) / "all.json")
        patch = drawing.shapes[0].pixels(SIZE)
        found[patch.box] = patch.mask
        np.testing.assert_array_equal(found, mask)


def test_overlapping_polygons_of_one_object_are_filled_as_by_pycocotools(tmp_path):
    parts = [np.ravel(box(*edges)).tolist() for edges in ((2, 3, 12, 9), (8, 5, 20, 20))]
    found = coco_masks.encode(
        np.asfortranarray(
            data.load_objects(folder(tmp_path, coco({"segmentation": parts}))).train.instances[0],
            np.uint8,
        )
    )
    assert coco_masks.merge(coco_masks.frPyObjects(parts, *SIZE)) == found


def test_discs_do_not_depend_on_the_strips(monkeypatch):
    places = np.random.default_rng(0).integers(0, SIZE, (25, 2))
    whole = objects.discs(SIZE, places, 3.5)
    monkeypatch.setattr(objects, "_PIXELS_AT_ONCE", 1)
    np.testing.assert_array_equal(objects.discs(SIZE, places, 3.5), whole)


def test_voc_counts_from_one_and_a_difficult_object_is_left_out(tmp_path):
    root = folder(tmp_path, voc((1, 1, 3, 2), (41, 28, WIDTH, HEIGHT), (11, 11, 20, 15, "hard")))
    expected = np.zeros(SIZE)
    expected[:2, :3], expected[27:, 40:], expected[10:15, 10:20] = 1, 1, -1
    np.testing.assert_array_equal(data.load_masks(root).train.labels[0], expected)
    np.testing.assert_array_equal(data.load_objects(root).train.labels[0] < 0, expected < 0)
    from_zero = data.load_masks(folder(tmp_path, voc((0, 0, 3, 2), (5, 5, 7, 7)))).train
    assert from_zero.labels.sum() == 6 + 4


@pytest.mark.parametrize("load", [data.load_masks, data.load_objects])
def test_a_crowd_is_left_out_but_for_the_objects_marked_in_it(tmp_path, load):
    crowd = np.indices(SIZE)[1] < 25
    contents = coco(*map(compressed, each_object()), uncompressed(crowd) | {"iscrowd": 1})
    labels = load(folder(tmp_path, contents)).train.labels[0]
    np.testing.assert_array_equal(labels, np.where(LABELS > 0, 1, -1 * crowd))


@pytest.mark.parametrize("load", [data.load_masks, data.load_objects])
def test_qupaths_classes_and_regions(tmp_path, load):
    derived = feature("Polygon", [box(4, 4, 8, 8)], classification={"names": ["Tumor", "Positive"]})
    contents = qupath(
        derived,
        feature("Polygon", [box(2, 2, 20, 20)], "Stroma"),
        feature("Polygon", [box(15, 0, 25, 5)], "Ignore*"),
        feature("Polygon", [box(0, 0, 30, 25)], "Region*"),
    )
    expected = np.full(SIZE, -1)
    expected[:25, :30], expected[2:20, 2:20], expected[4:8, 4:8], expected[:5, 15:25] = 0, 1, 2, -1
    train = load(folder(tmp_path, contents)).train
    assert train.classes == ("background", "Stroma", "Tumor: Positive")
    np.testing.assert_array_equal(train.labels[0], expected)
    without = load(tmp_path, ignore="Tumor: Positive").train
    np.testing.assert_array_equal(without.labels[0], np.where(expected == 2, -1, expected))
    assert load(tmp_path, like=without).train.fingerprint == without.fingerprint
    with pytest.raises(ValueError, match="'tumour' is none of the classes"):
        load(tmp_path, ignore="tumour")


def test_the_annotation_that_holds_qupaths_cells_is_their_field(tmp_path):
    cells = [feature("Polygon", [box(x, 5, x + 3, 8)], objectType="cell") for x in (2, 8, 14)]
    parent = feature("Polygon", [box(0, 0, 20, 20)], "Tumor", childObjects=cells)
    train = data.load_objects(folder(tmp_path, qupath(parent))).train
    assert (train.classes[1:], train.instances.max()) == (("object",), 3)
    assert np.count_nonzero(train.labels >= 0) == 400


@pytest.mark.parametrize("count", [1, 2, 4])
def test_a_small_annotation_with_few_cells_is_no_object(tmp_path, count):
    cells = [feature("Polygon", [box(x, 0, x + 3, 3)], objectType="cell") for x in (0, 4, 8, 12)]
    parent = feature("Polygon", [box(0, 0, 16, 4)], "Tumor", childObjects=cells[:count])
    train = data.load_objects(folder(tmp_path, qupath(parent))).train
    assert (train.classes[1:], train.instances.max()) == (("object",), count)
    assert np.count_nonzero(train.labels >= 0) == 64


@pytest.mark.parametrize("name", [None, "Tumor"])
@pytest.mark.parametrize("marks", ["cells", "cells in a frame", "points in a frame"])
def test_a_frame_with_no_cells_is_a_field_with_no_object(tmp_path, name, marks):
    cells = [feature("Polygon", [box(x, 5, x + 3, 8)], objectType="cell") for x in (2, 8)]
    cells = [feature("MultiPoint", [[3, 6], [9, 6]])] if "points" in marks else cells
    frame, beside = (feature("Polygon", [box(x, 0, x + 20, 20)], name) for x in (0, 22))
    contents = qupath(*cells, *[frame, beside] * ("frame" in marks))
    contents["b.geojson"] = qupath(frame)["a.geojson"]
    # With no frame of its class, it may mark a tissue whose cells were not counted.
    is_doubtful = bool(name) and "frame" not in marks
    with pytest.warns(match="no objects, of the classes") if is_doubtful else nullcontext():
        train = data.load_objects(folder(tmp_path, contents, ["a.png", "b.png"])).train
    assert (train.classes[1:], train.instances.max((1, 2)).tolist()) == (("object",), [2, 0])
    expected = [800 if "frame" in marks else 1320, 0 if is_doubtful else 400]
    assert (train.labels >= 0).sum((1, 2)).tolist() == expected


def test_a_few_calibration_points_leave_outlines_as_they_are(tmp_path):
    cells = [feature("Polygon", [box(x, 5, x + 3, 9)], objectType="cell") for x in range(0, 40, 4)]
    with pytest.warns(match="points with no class"):
        root = folder(tmp_path, qupath(*cells, feature("Point", [20, 20])))
        train = data.load_objects(root).train
    assert (train.radius, np.bincount(train.instances.ravel())[1:].tolist()) == (None, [12] * 10)


def test_cvats_brush_masks_are_objects_and_no_crowds(tmp_path):
    brushed = {"iscrowd": 1, "attributes": {"occluded": False}}
    contents = coco(*(uncompressed(mask) | brushed for mask in each_object()))
    train = data.load_objects(folder(tmp_path, contents)).train
    np.testing.assert_array_equal(train.instances[0], LABELS)


def test_a_class_of_crowds_alone_is_named(tmp_path):
    contents = coco(uncompressed(LABELS > 0) | {"iscrowd": 1})
    with pytest.warns(match="'object', whose annotations are all crowds"):
        tools.read(folder(tmp_path, contents) / "all.json")


def test_labelmes_export_keeps_objects_in_parts_and_its_previews_are_skipped(tmp_path):
    numbers = np.tile(np.uint8([1, 1, 0, 2, 2, 0, 0, 0, 0, 0, 0]), (HEIGHT, 4)) * 60
    contents = {f"Segmentation{kind}/a.png": png(numbers) for kind in ("Class", "Object")}
    contents["SegmentationObjectVisualization/a.png"] = png(numbers)
    train = data.load_objects(folder(tmp_path, contents, ["JPEGImages/a.png"])).train
    np.testing.assert_array_equal(train.instances[0], numbers // 60)


def test_several_classes_are_ignored_between_commas(tmp_path):
    lines = [shape("line", [[0, 0], [5, 5]], name) for name in ("crack", "ruler")]
    root = folder(tmp_path, labelme(shape("polygon", box(2, 2, 6, 6)), *lines))
    with pytest.raises(ValueError, match="--ignore='crack,ruler'"):
        data.load_masks(root, ignore="crack")
    with pytest.warns(match="no pixel of their own"):
        assert data.load_masks(root, ignore="crack, ruler").train.labels.sum() == 16


def test_markers_on_the_slices_of_a_stack_are_refused(tmp_path):
    ((name, text),) = cell_counter(PLACES).items()
    root = folder(tmp_path, {name: text.replace("<MarkerZ>1", "<MarkerZ>26", 1)})
    with pytest.raises(ValueError, match="several slices"):
        data.load_objects(root)


def test_an_annotation_of_the_whole_image_is_no_object(tmp_path):
    contents = qupath(feature("Polygon", [box(0, 0, WIDTH, HEIGHT)]))
    with pytest.raises(ValueError, match="has no points, boxes or outlines"):
        data.load_objects(folder(tmp_path, contents))


def test_cells_drawn_as_annotations_stay_objects_beside_frames(tmp_path):
    cell = feature("Polygon", [box(2, 5, 5, 8)], objectType="cell")
    contents = qupath(cell, feature("Polygon", [box(0, 0, 20, 20)]))
    contents["b.geojson"] = qupath(feature("Polygon", [box(2, 5, 7, 10)]))["a.geojson"]
    train = data.load_objects(folder(tmp_path, contents, ["a.png", "b.png"])).train
    assert (train.labels > 0).sum((1, 2)).tolist() == [9, 25]


def test_a_frame_of_any_tool_with_one_object_is_known_by_the_other_images(tmp_path):
    cells = [shape("polygon", box(x, 5, x + 3, 8), "") for x in (2, 8, 14)]
    frame = shape("polygon", box(0, 0, 20, 20), "")
    contents = labelme(frame, *cells) | {"b.json": labelme(frame, cells[0])["a.json"]}
    train = data.load_objects(folder(tmp_path, contents, ["a.png", "b.png"])).train
    assert train.instances.max((1, 2)).tolist() == [3, 1]


def test_a_point_that_is_left_out_leaves_no_part_of_its_disc(tmp_path):
    contents = qupath(
        feature("MultiPoint", [[5, 5], [21, 5]]),
        feature("Point", [10, 20], "Ignore*"),
        feature("Polygon", [box(0, 0, 20, 30)], "Region*"),
    )
    train = data.load_objects(folder(tmp_path, contents), radius=3).train
    assert (np.unique(train.instances).tolist(), train.labels[0, 20, 6:9].tolist()) == (
        [0, 1],
        [0, -1, -1],
    )


def test_labelmes_later_shapes_cover_but_never_hide_earlier_ones(tmp_path):
    edges = (2, 2, 5, 5), (8, 0, 14, 4), (0, 0, 10, 10)
    circle = shape("circle", [[30, 20], [33, 24]])
    contents = labelme(*(shape("polygon", box(*each)) for each in edges), circle)
    instances = data.load_objects(folder(tmp_path, contents)).train.instances[0]
    assert instances[3, :15].tolist() == [3, 3, 1, 1, 1, 3, 3, 3, 3, 3, 2, 2, 2, 2, 0]
    within = np.hypot(*(np.indices(SIZE).T + 0.5 - [20, 30]).T) <= 5
    np.testing.assert_array_equal(instances == 4, within)


def test_among_points_an_outline_is_its_middle(tmp_path):
    contents = qupath(feature("Point", [5, 6]), feature("Polygon", [box(20, 10, 23, 13)]))
    with pytest.warns(UserWarning, match="1 outlines are read as their middles"):
        train = data.load_objects(folder(tmp_path, contents), radius=1).train
    assert objects.centres(train.instances[0]).tolist() == [[6, 5], [11, 21]]


@pytest.mark.parametrize("classes", [("background", "nucleus"), ("0", "255")])
def test_a_class_without_a_name_is_the_models(tmp_path, classes):
    model = SimpleNamespace(classes=classes, reading={}, radius=None)
    assert data.load_masks(folder(tmp_path, GEOJSON), like=model).train.classes == classes


ONE, TWO = (roi_set(np.minimum(LABELS, count)) for count in (1, 2))


@pytest.mark.parametrize(
    ("images", "names"),
    [
        ("1.png 10.png", "1.zip 10.png.zip"),
        ("images/1.ome.tif images/2.tif", "rois/RoiSet_1.zip rois/2_rois.zip"),
        ("a/image.png b/image.png", "a/RoiSet.zip b/RoiSet.zip"),
        ("a.png b.png", "a/RoiSet.zip b/RoiSet.zip"),
        ("images/a/1.png images/b/1.png", "labels/a/1.zip labels/b/1.zip"),
        ("roi_1.png roi_2.png", "roi_1.zip roi_2.zip"),
        ("labels/a.png labels/b.png", "labels/A.zip labels/B.ZIP"),
    ],
)
def test_label_files_find_their_images(tmp_path, images, names):
    contents = dict(zip(names.split(), (ONE, TWO), strict=True)) | {"notes.json": "[1]"}
    train = data.load_objects(folder(tmp_path, contents, images.split())).train
    assert (train.images[:, 0, 0, 0].tolist(), train.instances.max((1, 2)).tolist()) == (
        [0, 1],
        [1, 2],
    )


def test_single_rois_in_a_folder_and_a_name_inside_a_file(tmp_path):
    contents = {f"a/{n}.roi": point_roi(PLACES[n : n + 1]) for n in range(3)}
    contents |= cell_counter(PLACES, "counts.xml")
    with pytest.warns(UserWarning, match="1 images that have no label file: 'c.png'"):
        train = data.load_objects(folder(tmp_path, contents, ["H&E.png", "a.png", "c.png"])).train
    assert train.instances.max((1, 2)).tolist() == [4, 3]


def test_an_image_of_a_common_name_is_the_one_at_the_path_written(tmp_path):
    contents = coco({"bbox": [1, 1, 4, 4]}, image="day2/a.png")
    with pytest.warns(UserWarning, match="no label file"):
        train = data.load_objects(folder(tmp_path, contents, ["day1/a.png", "day2/a.png"])).train
    assert train.images[:, 0, 0, 0].tolist() == [1]
    with pytest.raises(ValueError, match=r"could be for 'day1/a\.png', 'day2/a\.png'"):
        data.load_objects(folder(tmp_path, coco(), []))


def test_splits_as_coco_and_voc_give_them(tmp_path):
    entry = {"bbox": [1, 1, 4, 4]}
    contents = coco(entry, name="annotations/instances_train2017.json")
    contents |= coco(entry, entry | {"bbox": [20, 9, 4, 4]}, name="annotations/instances_val.json")
    root = folder(tmp_path / "coco", contents, ["train2017/a.png", "val2017/a.png"])
    found = [(part.images.max(), part.instances.max()) for part in data.load_objects(root)[:2]]
    assert found == [(0, 1), (1, 2)]
    alone = data.load_objects(root / "annotations/instances_val.json").train
    assert (alone.images.max(), alone.instances.max()) == (1, 2)
    contents = {"ImageSets/Main/trainval.txt": "a\nb\n", "ImageSets/Main/test.txt": "c\n"}
    for name in "abc":
        contents |= voc((1, 1, 4, 4), name=f"Annotations/{name}.xml")
    root = folder(tmp_path / "voc", contents, [f"JPEGImages/{name}.png" for name in "abc"])
    assert [len(part or ()) for part in data.load_objects(root)] == [2, 0, 1]


def test_vocs_lists_in_other_spellings(tmp_path):
    lists = {"Train": "a", "Validation": "b", "test": "c.png", "cat_test": "a"}
    contents = {f"ImageSets/Main/{name}.txt": lines for name, lines in lists.items()}
    for name in "abc":
        contents |= voc((1, 1, 4, 4), name=f"Annotations/{name}.xml")
    root = folder(tmp_path, contents, [f"JPEGImages/{name}.png" for name in "abc"])
    assert [part.images.max() for part in data.load_objects(root)] == [0, 1, 2]


@pytest.mark.parametrize("source", [".", "annotations", "annotations/a.json"])
@pytest.mark.parametrize("line", ["images/a", "{}/images/a.png"])
def test_a_table_of_groups_is_found_from_the_label_files_too(tmp_path, monkeypatch, source, line):
    contents = coco({"bbox": [1, 1, 4, 4]}, name="annotations/a.json")
    contents["Splits.csv"] = f"path,group\n{line.format(tmp_path)},7"
    monkeypatch.chdir(folder(tmp_path, contents, ["images/a.png"]))
    assert data.load_objects(source).train.groups.tolist() == ["7"]


def test_a_table_groups_dot_images_by_slide_and_holds_some_out(tmp_path):
    stems = [f"HE_{slide}_{{}}{part}.png" for slide in ("01", "02", "07") for part in "01"]
    table = "path,slide,split\n*_01_*,1,train\nHE_02_0,2,train\nhe_02_1.png,2,train\n*_07_*,7,test"
    contents = {stem.format("dots_"): dots(1) for stem in stems} | {"splits.csv": table}
    root = folder(tmp_path, contents, [stem.format("") for stem in stems])
    train, _, test = data.load_objects(root)
    assert (train.groups.tolist(), test.images[:, 0, 0, 0].tolist()) == (list("1122"), [4, 5])
    for line, message in [
        ("*_08_*,8,test", "line 6: no labelled image is named"),
        ("HE_07_1,7,train", "two splits"),
    ]:
        (root / "splits.csv").write_text(f"{table}\n{line}")
        with pytest.raises(ValueError, match=message):
            data.load_objects(root)


FIELD = np.indices(SIZE)[1] < 25
VESSELS = png(LABELS > 0)


@pytest.mark.parametrize(
    ("image", "labels", "field"),
    [
        ("images/1.png", {"masks/1.png": VESSELS}, "fov/1.png"),
        ("fov_1.png", {"fov_1_mask.png": VESSELS}, "fov_1_fov.png"),
        ("a.png", GEOJSON, "a_fov_mask.png"),
        (
            "training/images/21_training.tif",
            {
                "training/1st_manual/21_manual1.gif": VESSELS,
                "training/2nd_manual/21_manual2.gif": png(FIELD),
            },
            "training/mask/21_training_mask.gif",
        ),
    ],
)
def test_a_field_of_view_leaves_out_the_rest(tmp_path, image, labels, field):
    root = folder(tmp_path, labels | {field: png(FIELD)}, [image])
    for load in data.load_masks, data.load_objects:
        np.testing.assert_array_equal(load(root).train.labels[0], np.where(FIELD, LABELS > 0, -1))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"a.json": '{"shapes": [{"label"'}, r"a\.json: Expecting"),
        ({"a.roi": b"Iout"}, r"a\.roi: .*too short"),
        ({"a.zip": ONE[:-30]}, r"a\.zip: "),
        ({"b.zip": ONE}, r"b\.zip: no image"),
        ({"a.zip": ONE} | GEOJSON, "has labels in .* too"),
        (qupath(), "no points, boxes or outlines"),
        (qupath(feature("Polygon", [box(50, 0, 60, 5)])), "x=50, y=0 lies outside its 44x30"),
        (qupath(feature("Polygon", [box(0, 0, 5, np.nan)])), "not a finite number"),
        (qupath(feature("LineString", [[0, 0], [5, 5]], "crack")), "--ignore='crack'"),
        (qupath(*(feature("Polygon", [box(0, 0, 5, 5)], n) for n in ("Fat", "fat"))), "spellings"),
        (labelme(imageWidth=88), "drawn on 88x30, but the image is 44x30"),
        (labelme(shape("cuboid", [])), "unknown type 'cuboid'"),
        (coco({"keypoints": [1, 2, 2]}), "an entry lacks 'bbox'"),
        (coco({"category_id": 9}), "category_id 9, which is not listed"),
        (coco({"segmentation": {"size": SIZE, "counts": [5, 5]}}), "do not add up to 44x30"),
        (coco(compressed(LABELS.T)), "a mask is 30x44"),
        (coco(image="b.png"), "no image 'b.png'"),
        (POINTS["cell counter"], "points have no area; use --task=detect"),
        (POINTS["dots"], "image of dots. Use --task=detect"),
        ({"a_manual.png": VESSELS, "a_mask.png": png(LABELS == 2)}, "could be a small field"),
        ({"a_gt.png": VESSELS, "a_mask.png": png(FIELD)}, "name it 'fov'"),
        (OUTLINES["mask"] | {"a_fov.png": png(np.uint8(LABELS))}, "has two values"),
    ],
)
def test_bad_labels_are_named(tmp_path, contents, message):
    with pytest.raises(ValueError, match=message):
        data.load_masks(folder(tmp_path, contents))


def test_a_turned_image_is_refused_unless_the_tool_is_known_to_turn_it(tmp_path):
    exif = Image.Exif()
    exif[274] = 3
    for name in "labelme", "fiji":
        root = folder(tmp_path / name, OUTLINES[name])
        Image.open(root / "a.png").save(root / "a.png", exif=exif)
    np.testing.assert_array_equal(
        data.load_objects(tmp_path / "labelme").train.instances[0], LABELS
    )
    with pytest.raises(ValueError, match="orientation tag 3"):
        data.load_objects(tmp_path / "fiji")


@pytest.mark.parametrize(
    "contents",
    [
        coco({"bbox": [2, 2, 6, 6]}, image="day2/2.png"),
        {"day2/2.json": labelme(shape("point", [[3, 4]]), imagePath="2.png")["a.json"]},
    ],
)
def test_a_namesake_does_not_stand_in_for_a_missing_image(tmp_path, contents):
    with pytest.raises(ValueError, match="no image"):
        data.load_objects(folder(tmp_path, contents, ["day1/2.png", "day2/1.png"]))


def test_shapes_do_not_stand_in_for_a_missing_mask(tmp_path):
    contents = labelme(shape("rectangle", [[2, 2], [9, 9]]))
    root = folder(tmp_path, contents, ["images/a.png", "images/b.png", "masks/a.png"])
    with pytest.raises(ValueError, match=r"b\.png"):
        data.load_masks(root)


def test_markers_keep_their_digits_in_the_names_of_rois():
    names = ["CD4", "CD8-12", "CD4+ cell 3", "CD8- cell", "cell12", "ROI1", "0001-0002"]
    rois = [roifile.ImagejRoi.frompoints(box(1, 1, 5, 5), name=name).tobytes() for name in names]
    labels = [one.label for one in fiji.read_rois(rois).shapes]
    assert labels == ["CD4", "CD8", "CD4+ cell", "CD8- cell", "cell", "", ""]
