"""Segmenting and detecting in a user's own files, from training to ONNX."""

import csv
import io
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import pytest
from PIL import Image

import deepconv as dc
from deepconv.cli import tasks
from deepconv.data.annotations import fiji, pairs
from deepconv.data.annotations.objects import discs

NET = "--net=1x11x11-STD-8C4-MP2-BN-RELU-8C3-MP2-RELU-2N"
POINTS = np.array([[8, 9], [20, 30], [25, 12]])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Bright discs in images of two sizes, with masks and with points. The last image has none."""
    root, rng = tmp_path_factory.mktemp("discs"), np.random.default_rng(0)
    (root / "images").mkdir()
    (root / "masks").mkdir()
    lines = ["path,x,y", "images/5.png,,"]
    for number in range(6):
        points = (POINTS + rng.integers(-2, 3, (3, 2)))[: 3 * (number < 5)]
        mask = discs((32, 40 - number % 2), points, 4) > 0
        picture = (40 + 150 * mask + rng.integers(0, 30, mask.shape)).astype(np.uint8)
        Image.fromarray(picture).save(root / "images" / f"{number}.png")
        Image.fromarray(255 * mask.astype(np.uint8)).save(root / "masks" / f"{number}.png")
        lines += [f"images/{number}.png,{x},{y}" for y, x in points]
    (root / "points.csv").write_text("\n".join(lines))
    return root


def succeed(deepconv, *arguments):
    result = deepconv(*arguments)
    assert not result.failed, result.err
    return result.out


def test_images_and_masks_are_not_taken_for_two_classes(deepconv, folder, tmp_path):
    result = deepconv("train", folder, f"--out={tmp_path}")
    assert result.failed and "--task=segment" in result.err
    assert "--task=detect" in deepconv("train", folder / "points.csv", f"--out={tmp_path}").err


@pytest.mark.parametrize(
    ("names", "task"),
    [
        ("images/1.png images/2.png Masks/1.png", "segment"),
        ("1.png 1_mask.PNG", "segment"),
        ("train/img/1.png train/gt/1.png test/img/1.png test/gt/1.png", "segment"),
        ("images/train/1.png masks/train/1.png", "segment"),
        ("a/image.png a/mask.png b/image.png b/mask.png", "segment"),
        ("JPEGImages/1.jpg SegmentationClass/1.png", "segment"),
        ("original/1.png Ground_Truth/1.png", "segment"),
        ("images/21_test.tif 1st_manual/21_manual1.gif mask/21_test_mask.gif", "segment"),
        ("a_1.png a_dots_1.png", "detect"),
        ("dots/1.png stripes/1.png", "classify"),
        ("mask/1.png no_mask/1.png", "classify"),
        ("cat/1.png dog/1.png labels.csv", "classify"),
    ],
)
def test_masks_are_told_from_classes(tmp_path, names, task):
    for name in names.split():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert tasks.of_files(str(tmp_path)) == task


@pytest.mark.parametrize(
    ("names", "task"),
    [
        ("1.png 1.xml", "detect"),
        ("IMAGES/1.png ANNOTATIONS/1.xml", "detect"),
        ("JPEGImages/1.png Visualization/1.png Annotations/1.xml", "detect"),
        ("JPEGImages/1.png SegmentationClass/1.png Annotations/1.xml", "segment"),
        ("cat/1.png cat/1.xml dog/1.png dog/1.xml", "classify"),
    ],
)
def test_a_tools_files_are_told_from_classes(tmp_path, names, task):
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox>"
    for name in names.split():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"<annotation><object>{box}</object></annotation>")
    assert tasks.of_files(str(tmp_path)) == task


def test_show_counts_rois_and_draws_a_part_of_a_slide(deepconv, tmp_path):
    Image.new("L", (2600, 40)).save(tmp_path / "slide.png")
    fiji.write_rois(tmp_path / "RoiSet.zip", discs((40, 2600), POINTS + np.array([0, 2100]), 4))
    out = succeed(deepconv, "show", tmp_path, f"--png={tmp_path / 'sheet.png'}")
    assert "| object | 3 " in out and "shows 40x512 pixels" in out
    red, green, _ = np.asarray(Image.open(tmp_path / "sheet.png").convert("RGB"), int).T
    assert (green - red > 50)[:, : red.shape[1] * 2 // 3].any()


@pytest.mark.parametrize(
    ("lines", "task"),
    [
        ("File;X;Y\n1;2;3", "detect"),
        ("path,x,y,label\n1,2,3,a\n1,4,5,a", "detect"),
        ("path,row,column,label\n1,2,3,a\n2,4,5,b", "classify"),
    ],
)
def test_points_are_told_from_labels(tmp_path, lines, task):
    (tmp_path / "table.CSV").write_text(lines)
    assert tasks.of_files(str(tmp_path / "table.CSV")) == task


@pytest.mark.parametrize(
    ("folders", "columns", "task"),
    [
        ("cat dog", "xmin,ymin,xmax,ymax", "classify"),
        ("train/cat train/dog test/cat", "left,top,width,height", "classify"),
        ("images", "xmin,ymin,xmax,ymax", "detect"),
        ("train test", "xmin,ymin,xmax,ymax", "detect"),
        ("day1 day2", "x,y,width,height", "detect"),
    ],
)
def test_boxes_beside_class_folders_leave_them_classes(tmp_path, folders, columns, task):
    lines = [f"filename,{columns}"]
    for name in folders.split():
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "1.png").touch()
        lines.append(f"{name}/1.png,2,2,20,20")
    (tmp_path / "boxes.csv").write_text("\n".join(lines))
    assert tasks.of_files(str(tmp_path)) == task
    assert tasks.of_files(str(tmp_path / "boxes.csv")) == "detect"


@pytest.mark.parametrize("splits", [["val", "test"], ["test"]])
@pytest.mark.parametrize("task", ["segment", "detect"])
def test_test_masks_are_never_trained_on(deepconv, folder, tmp_path, task, splits):
    for split in splits:
        shutil.copytree(folder, tmp_path / "data" / split)
    result = deepconv("train", tmp_path / "data", f"--out={tmp_path / 'm'}", f"--task={task}")
    assert result.failed and "Add training ones" in result.err


def test_masks_that_number_objects_are_shown_as_objects(deepconv, tmp_path):
    for count in 6, 7:
        numbers = discs((12, 90), np.array([(6, 6 + 12 * n) for n in range(count)]), 4)
        Image.fromarray(np.uint8(200 * (numbers > 0))).save(tmp_path / f"{count}.png")
        Image.fromarray(np.uint16(numbers)).save(tmp_path / f"{count}_masks.png")
    assert "| object | 13 " in succeed(deepconv, "show", tmp_path)
    assert "| 7     | 49 " in succeed(deepconv, "show", tmp_path, "--task=segment")
    refused = deepconv("train", tmp_path, f"--out={tmp_path / 'model'}", "--task=segment")
    assert refused.failed and "--task=detect" in refused.err


def test_masks_with_too_many_values_for_classes_show_objects(deepconv, tmp_path):
    numbers = discs((6, 1500), np.array([(3, 3 + 6 * n) for n in range(250)]), 2)
    Image.fromarray(np.uint8(200 * (numbers > 0))).save(tmp_path / "a.png")
    Image.fromarray(np.uint16(numbers)).save(tmp_path / "a_masks.png")
    assert "use --task=detect" in deepconv("show", tmp_path, "--task=segment").err
    assert "| object | 250 " in succeed(deepconv, "show", tmp_path)


def test_show_counts_pixels_and_objects(deepconv, folder, tmp_path):
    bright = sum(np.count_nonzero(Image.open(path)) for path in (folder / "masks").iterdir())
    text = succeed(deepconv, "show", folder, f"--png={tmp_path / 'masks.png'}")
    assert "train pixels" in text and f"| 255   | {bright:,} " in text
    assert (tmp_path / "masks.png").read_bytes().startswith(b"\x89PNG")
    for source in [folder / "points.csv"], [folder, "--task=detect"]:
        text = succeed(deepconv, "show", *source)
        assert "train objects" in text and "| object | 15 " in text


@pytest.mark.parametrize("committee", [[], ["--committee=2"]])
def test_a_model_remembers_what_to_ignore(deepconv, folder, tmp_path, committee):
    data, model = shutil.copytree(folder, tmp_path / "data"), tmp_path / "model"
    for path in (data / "masks").iterdir():
        mask = np.array(Image.open(path))
        mask[:, :12] = 128
        Image.fromarray(mask).save(path)
    flags = ("--task=segment", NET, "--epochs=1", "--devices=1", "--ignore=128", *committee)
    for _ in range(2):
        succeed(deepconv, "train", data, f"--out={model}", *flags)
    result = deepconv("evaluate", model, data, "--json")
    assert "trained on 5 of these 6" in result.err
    masks = dc.data.load_masks(data, ignore=128).train
    assert json.loads(result.out)["error"] == dc.evaluate(dc.load(model), masks).error
    assert "not trained on: '128'" in deepconv("evaluate", model, data, "--ignore=none").err
    assert "Ignored:       128" in succeed(deepconv, "show", model)


@pytest.mark.parametrize(
    ("task", "field"), [("segment", "fov/0.png"), ("detect", "slides/0_FOV.png")]
)
def test_predict_keeps_to_a_field_of_view(deepconv, folder, tmp_path, task, field):
    model, new = tmp_path / "model", tmp_path / "new"
    succeed(deepconv, "train", folder, f"--out={model}", f"--task={task}", NET, "--epochs=1")
    for name in "slides", "fov":
        (new / name).mkdir(parents=True)
    image = shutil.copy(folder / "images/0.png", new / "slides")
    inside = np.arange(40) >= np.full((32, 1), 22)
    Image.fromarray(inside).save(new / field)
    flags = ["--threshold=0.02"] * (task == "detect") + [f"--overlays={tmp_path / 'drawn'}"]
    rows = [*csv.DictReader(io.StringIO(succeed(deepconv, "predict", model, new, *flags)))]
    assert [path.name for path in (tmp_path / "drawn").iterdir()] == ["0.png"]
    assert {row["path"] for row in rows} == {str(image)}
    if task == "detect":
        peaks = dc.load(model).detect(dc.data.read_picture(image), threshold=0.02)
        assert [int(row["x"]) for row in rows] == peaks.x[peaks.x >= 22].tolist()
    else:
        found = dc.load(model).scan(dc.data.read_picture(image)).argmax(-1)[inside]
        assert [int(row["pixels"]) for row in rows] == np.bincount(found, minlength=2).tolist()
        assert float(rows[1]["share"]) == pytest.approx(found.mean(), abs=1e-6)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("new_images/a.png new_images/b.png fov/a.tif", {"new_images/a.png": "fov/a.tif"}),
        (
            "x/a.png y/a.png x_fov/a.png y/a_fov.png",
            {"x/a.png": "x_fov/a.png", "y/a.png": "y/a_fov.png"},
        ),
        ("img_1.png fov_1.png fov_2.png", {}),
        ("fov/a.png fov/b.png fov/b_fov.png", {"fov/b.png": "fov/b_fov.png"}),
        ("fov1/a.png fov2/a.png other/a.png", {}),
    ],
)
def test_fields_are_found_among_new_images(names, expected):
    found = pairs.fields_among([*map(Path, names.split())])
    assert {image.as_posix(): field.as_posix() for image, field in found.items()} == expected


def test_two_fields_for_one_new_image_are_refused():
    with pytest.raises(ValueError, match=r"x_fov.*y_fov"):
        pairs.fields_among([*map(Path, ["z/a.png", "x_fov/a.png", "y_fov/a.png"])])


def repainted(folder, target, colours, indices):
    """A copy whose masks give the background, the discs and a margin these colours and indices."""
    shutil.copytree(folder, target)
    for path in (target / "masks").iterdir():
        kinds = np.asarray(Image.open(path)) // 255
        kinds[:, :12] = 2
        mask = Image.fromarray(np.uint8(indices)[kinds])
        mask.putpalette(np.uint8(colours)[np.argsort(indices)].tobytes())
        mask.save(path)
    return target


@pytest.mark.parametrize("task", ["segment", "detect"])
def test_a_renumbered_palette_scores_the_same(deepconv, folder, tmp_path, task):
    colours, model = [[0, 0, 0], [255, 0, 0], [0, 0, 255]], tmp_path / "model"
    data = repainted(folder, tmp_path / "data", colours, [0, 1, 2])
    renumbered = repainted(folder, tmp_path / "renumbered", colours, [2, 0, 1])
    flags = (f"--task={task}", NET, "--epochs=1", "--devices=1")
    succeed(deepconv, "train", data, f"--out={model}", "--ignore=2", *flags)
    first, second = (
        json.loads(succeed(deepconv, "evaluate", model, each, "--json")) | {"report": None}
        for each in (data, renumbered)
    )
    assert first == second
    succeed(deepconv, "train", renumbered, f"--init={model}", f"--out={tmp_path / 'more'}", *flags)
    before, after = dc.load(model), dc.load(tmp_path / "more")
    assert (after.classes, after.reading) == (before.classes, before.reading)
    assert before.reading["palette"]["2"] == "#0000ff"
    if task == "segment":
        green = repainted(
            folder, tmp_path / "green", [[0, 0, 0], [0, 255, 0], colours[2]], [0, 1, 2]
        )
        assert (
            "colours that were not trained on: '#00ff00'" in deepconv("evaluate", model, green).err
        )


def test_python_matches_palettes_by_colour_too(folder, tmp_path):
    colours, key = [[0, 0, 0], [255, 0, 0], [0, 0, 255]], jax.random.key(0)
    train, test = (
        dc.data.load_masks(repainted(folder, tmp_path / name, colours, indices)).train
        for name, indices in [("train", [0, 1, 2]), ("test", [2, 0, 1])]
    )
    recipe = dc.Recipe("1x3x3-3N", task=dc.tasks.Segment(), epochs=1)
    how = {"devices": 1, "progress": False}
    dc.fit(key, recipe, train, validation=test, workdir=tmp_path / "model", **how)
    model = dc.load(tmp_path / "model")
    expected = dc.evaluate(model, train)
    np.testing.assert_array_equal(dc.evaluate(model, test).confusion, expected.confusion)
    assert model.history[-1]["validation_error"] == pytest.approx(expected.error, abs=0.5)

    more, renumbered = (dc.fit(key, recipe, data, start=model, **how) for data in (train, test))
    picture = train.images[0]
    np.testing.assert_allclose(
        renumbered.scan(picture)[..., [2, 0, 1]], more.scan(picture), atol=0.01
    )
    with pytest.raises(ValueError, match="class '0' has the colours"):
        dc.Committee([more, renumbered])


def test_segment(deepconv, folder, tmp_path):
    model, found = tmp_path / "model", tmp_path / "found"
    flags = ("--task=segment", NET, "--epochs=150", "--devices=1", "--distort=flip,quarter_turns")
    assert "iou_255" in succeed(deepconv, "train", folder, f"--out={model}", *flags)
    assert "Overlays" in (model / "report.html").read_text()
    figures = json.loads(succeed(deepconv, "evaluate", model, folder, "--json"))
    assert figures["count"] == 6
    assert figures["error"] < 4

    outputs = (f"--masks={found}", f"--overlays={tmp_path / 'drawn'}")
    succeed(deepconv, "predict", model, folder / "images", *outputs)
    written, drawn = (np.asarray(Image.open(each / "1.png")) for each in (found, folder / "masks"))
    assert np.mean(written == drawn) > 0.95
    assert np.asarray(Image.open(tmp_path / "drawn" / "1.png")).shape == (32, 39, 3)
    inputs = folder / "images"
    succeed(deepconv, "predict", model, inputs / "1.png", f"--instances={tmp_path / 'areas'}")
    np.testing.assert_array_equal(np.asarray(Image.open(tmp_path / "areas/1.png")) > 0, written > 0)
    clash = deepconv("predict", model, inputs, f"--masks={inputs}", "--overwrite")
    assert "would be replaced" in clash.err

    succeed(deepconv, "export", model, f"--onnx={tmp_path / 'model.onnx'}")
    session, loaded = onnxruntime.InferenceSession(tmp_path / "model.onnx"), dc.load(model)
    for shape in (2, 3, 300, 1), (1, 1, 39, 1):
        images = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        expected = [loaded.scan(picture, tile=64) for picture in images]
        np.testing.assert_allclose(session.run(None, {"images": images})[0], expected, atol=1e-4)

    more = ("train", folder, f"--init={model}", "--epochs=1", "--devices=1")
    assert "rate 0.0067" in succeed(deepconv, *more, f"--out={tmp_path / 'more'}")
    assert dc.load(tmp_path / "more").task.symmetric
    succeed(deepconv, *more, f"--out={tmp_path / 'upright'}", "--distort=quarter_turns=false")
    assert not dc.load(tmp_path / "upright").task.symmetric


def test_detect(deepconv, folder, tmp_path):
    points, model = folder / "points.csv", tmp_path / "model"
    flags = ("--task=detect", NET, "--epochs=150", "--devices=1", "--radius=5")
    succeed(deepconv, "train", points, f"--out={model}", *flags)
    figures = json.loads(succeed(deepconv, "evaluate", model, points, "--json"))
    assert (figures["f1"], figures["radius"]) == (1, 5)
    text = succeed(deepconv, "predict", model, folder / "images/0.png", folder / "images/5.png")
    *peaks, nothing = csv.DictReader(io.StringIO(text))
    assert [row["count"] for row in (*peaks, nothing)] == ["3", "3", "3", "0"]
    assert np.abs(sorted([int(row["y"]), int(row["x"])] for row in peaks) - POINTS).max() <= 5
    assert "--task=segment" in deepconv("predict", model, folder, f"--masks={tmp_path}").err
    assert "not their outlines" in deepconv("predict", model, folder, f"--instances={tmp_path}").err
    succeed(deepconv, "export", model, f"--onnx={tmp_path / 'm.onnx'}")
    metadata = onnxruntime.InferenceSession(tmp_path / "m.onnx").get_modelmeta().custom_metadata_map
    assert "Gaussian of standard deviation 1," in metadata["peaks"]
