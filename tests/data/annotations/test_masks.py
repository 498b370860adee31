import io
import re
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw

import deepconv as dc
from deepconv import data
from deepconv.data.annotations import masks, palettes
from deepconv.data.annotations.objects import discs
from tests.data.helpers import save

THIRDS = np.repeat([0, 1, 2], 4).astype(np.uint8)[None].repeat(10, 0)


COLOURS = np.array([[0, 0, 0], [255, 0, 0], [0, 0, 255]], np.uint8)


WHITE_FIRST = np.array([[255, 255, 255], [0, 0, 0]], np.uint8)


PALETTE = {"0": "0", "1": "#ff0000", "2": "#0000ff"}


def folder_with(root, *drawn, palettes=(None, None)):
    for number, (mask, palette) in enumerate(zip(drawn, palettes, strict=False)):
        save(root / "Images" / f"{number}.png", np.full(mask.shape[:2], number, np.uint8))
        save(root / "Masks" / f"{number}.PNG", mask, palette)
    return root


@pytest.mark.parametrize(
    ("mask", "palette", "classes", "labels"),
    [
        (THIRDS, COLOURS, ("0", "1", "2"), THIRDS),
        (255 * (THIRDS == 1).astype(np.uint8), None, ("0", "255"), THIRDS == 1),
        (THIRDS == 1, None, ("0", "255"), THIRDS == 1),
        ((THIRDS != 1).astype(np.uint8), WHITE_FIRST, ("0", "255"), THIRDS == 1),
        (THIRDS, np.zeros((3, 3), np.uint8), ("0", "1", "2"), THIRDS),
        (COLOURS[THIRDS], None, ("0", "#0000ff", "#ff0000"), np.array([0, 2, 1])[THIRDS]),
        (THIRDS.astype(np.uint16) * 300, None, ("0", "300", "600"), THIRDS),
    ],
)
def test_each_value_index_or_colour_is_a_class(tmp_path, mask, palette, classes, labels):
    train = data.load_masks(folder_with(tmp_path / "a", mask, palettes=[palette])).train
    assert train.classes == classes
    np.testing.assert_array_equal(train.labels[0], labels)
    again = data.load_masks(folder_with(tmp_path / "b", masks.painted(train.labels[0], classes)))
    assert again.train.classes == classes
    np.testing.assert_array_equal(again.train.labels, train.labels)


def test_palettes_in_another_order_are_read_by_colour(tmp_path):
    root = folder_with(tmp_path, THIRDS, 2 - THIRDS, palettes=(COLOURS, COLOURS[::-1]))
    np.testing.assert_array_equal(*data.load_masks(root).train.labels)


@pytest.mark.parametrize(
    ("mask", "palette"),
    [(THIRDS, COLOURS), (2 - THIRDS, COLOURS[::-1]), (COLOURS[THIRDS], None), (THIRDS, None)],
)
def test_masks_are_matched_with_a_palette_however_they_were_saved(tmp_path, mask, palette):
    root = folder_with(tmp_path, mask, palettes=[palette])
    model = SimpleNamespace(classes=tuple(PALETTE), reading={"palette": PALETTE})
    plain, alike = data.load_masks(root).train, data.load_masks(root, like=model).train
    for part in alike, palettes.matched(plain, model), palettes.matched(alike, model):
        assert part.classes == model.classes
        np.testing.assert_array_equal(part.labels[0], THIRDS)
    assert alike.reading == model.reading


@pytest.mark.parametrize("load", [data.load_masks, data.load_objects])
def test_an_ignored_index_is_the_models_or_is_refused(tmp_path, load):
    train = load(folder_with(tmp_path / "a", THIRDS, palettes=[COLOURS]), ignore=np.uint8(2)).train
    assert (train.reading["ignore"], train.reading["palette"]["2"]) == ("2", "#0000ff")
    root = folder_with(tmp_path / "b", 2 - THIRDS, palettes=[COLOURS[::-1]])
    for how in {"like": train}, {"like": train, "ignore": 2}, {"ignore": "#0000ff"}:
        test = palettes.matched(load(root, **how).train, train)
        np.testing.assert_array_equal(test.labels, train.labels)
    assert load(root, like=train, ignore="none").train.labels.min() == 0
    moved = folder_with(tmp_path / "c", np.uint8([0, 2, 1])[THIRDS], palettes=[COLOURS[[0, 2, 1]]])
    with pytest.raises(ValueError, match="ignore=2 left out #ff0000 in c, but #0000ff"):
        palettes.matched(load(moved, ignore=2).train, train)


def test_a_model_without_a_palette_is_matched_by_colour_or_else_warns(tmp_path):
    legend = data.load_masks(folder_with(tmp_path / "a", THIRDS, palettes=[COLOURS])).train.legend
    assert palettes.match(legend, list(PALETTE.values()), {}, None).names == PALETTE
    two = folder_with(tmp_path / "b", (THIRDS == 1).astype(np.uint8), palettes=[WHITE_FIRST[::-1]])
    with pytest.warns(UserWarning, match="matched by palette index"):
        names, _ = palettes.match(data.load_masks(two).train.legend, ["0", "1"], {}, None)
    assert names == {"0": "0", "255": "1"}


def test_what_a_palette_leaves_open_is_refused(tmp_path):
    legend = data.load_masks(folder_with(tmp_path / "a", THIRDS, palettes=[COLOURS])).train.legend
    with pytest.raises(ValueError, match="share the colour #ff0000"):
        palettes.match(legend, list(PALETTE), PALETTE | {"2": "#ff0000"}, None)
    two = folder_with(tmp_path / "b", (THIRDS == 1).astype(np.uint8), palettes=[WHITE_FIRST[::-1]])
    with pytest.raises(ValueError, match="That index has the value 255"):
        data.load_masks(two, ignore=1)


def test_a_mask_over_pillows_limit_gets_our_message(tmp_path, monkeypatch):
    save(tmp_path / "mask.png", THIRDS)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(ValueError, match="too many pixels, and the limit is"):
        masks.read_mask((tmp_path / "mask.png").read_bytes())


def test_a_value_is_ignored_only_on_request(tmp_path):
    root = folder_with(tmp_path, np.array([0, 1, 255], np.uint8)[THIRDS])
    assert data.load_masks(root).train.classes == ("0", "1", "255")
    train = data.load_masks(root, ignore=255).train
    assert (train.classes, train.labels[0, 0, ::4].tolist()) == (("0", "1"), [0, 1, -1])


def test_a_grey_is_ignored_by_its_colour_and_a_word_is_refused(tmp_path):
    root = folder_with(tmp_path, np.array([[0, 0, 0], [9, 0, 0], [255] * 3], np.uint8)[THIRDS])
    assert data.load_masks(root, ignore="#FFFFFF").train.classes == ("0", "#090000")
    with pytest.raises(ValueError, match="ignore='white'"):
        data.load_masks(root, ignore="white")


def test_test_images_alone_are_not_both_splits(tmp_path):
    folder_with(tmp_path / "test", THIRDS)
    train, validation, test = data.load_masks(tmp_path)
    assert (len(train), validation, test) == (1, None, None)


def test_a_palette_colour_can_be_ignored(tmp_path):
    root = folder_with(tmp_path, THIRDS, palettes=[COLOURS])
    train = data.load_masks(root, ignore="#FF0000").train
    assert (train.classes, train.labels[0, 0, ::4].tolist()) == (("0", "2"), [0, -1, 1])


def test_black_is_the_background_of_objects_whatever_its_index(tmp_path):
    root = folder_with(tmp_path, THIRDS, palettes=[COLOURS[::-1]])
    assert data.load_objects(root).train.labels[0, 0, ::4].tolist() == [1, 1, 0]


def test_masks_are_paired_by_name_and_an_empty_one_counts_nothing(tmp_path):
    save(tmp_path / "1.tiff", np.full((10, 12), 10, np.uint8))
    save(tmp_path / "10.jpg", np.full((8, 15), 200, np.uint8))
    save(tmp_path / "1_mask.png", 255 * (THIRDS != 1).astype(np.uint8))
    save(tmp_path / "10_mask.png", np.zeros((8, 15), np.uint8))
    train = data.load_objects(tmp_path).train
    assert train.images[:, 0, 0, 0].tolist() == [10, 200]
    assert train.instances.max((1, 2)).tolist() == [2, 0]
    assert (train.labels >= 0).sum((1, 2)).tolist() == [120, 120]


def test_numbered_objects_may_touch_and_splits_follow_folders(tmp_path):
    for split in ("Training", "test"):
        folder_with(tmp_path / split, THIRDS * 7)
    splits = data.load_objects(tmp_path)
    np.testing.assert_array_equal(splits.test.instances[0], THIRDS)
    assert (len(splits.train), splits.validation) == (1, None)


def test_bad_masks_are_named(tmp_path):
    root = folder_with(tmp_path, (THIRDS == 1).astype(np.uint8), 255 * (THIRDS == 1).astype("u1"))
    with pytest.raises(ValueError, match="Some masks hold 1, and others 255"):
        data.load_masks(root)
    save(root / "Masks" / "1.PNG", THIRDS[:5])
    with pytest.raises(ValueError, match=r"1\.PNG: it is 12x5, but its image is 12x10"):
        data.load_masks(root)
    (root / "Masks" / "1.PNG").unlink()
    with pytest.raises(ValueError, match=r"1\.png': no mask"):
        data.load_masks(root)
    save(root / "Masks" / "1.jpg", THIRDS)
    with pytest.raises(ValueError, match=r"1\.jpg.*JPEG would blur"):
        data.load_masks(root)


def test_a_picture_keeps_its_size(tmp_path):
    save(tmp_path / "wide.png", np.full((3, 5000), 9, np.uint8))
    assert data.read_picture(tmp_path / "wide.png", maps=3).shape == (3, 5000, 3)


NAMES = [f"{number}.png" for number in range(8)]
BLOBS = 255 * (discs((48, 64), np.array([[14, 15], [30, 44]]), 8) > 0).astype(np.uint8)
RAMP = np.arange(256, dtype=np.uint8)[:, None].repeat(3, 1)


def write_blobs(path, how):
    if how == "white is zero":
        tifffile.imwrite(path, BLOBS, photometric="miniswhite")
    elif how == "array of truths":
        tifffile.imwrite(path, BLOBS > 0)
    elif how == "floats":
        tifffile.imwrite(path, BLOBS.astype(np.float32))
    elif how == "inverting table":
        save(path, BLOBS, RAMP[::-1])
    elif how == "inverted palette":
        save(path, BLOBS // 255, WHITE_FIRST)
    elif how == "black on white":
        save(path, ~BLOBS)
    elif how == "red on white":
        save(path, np.dstack([BLOBS | 255, ~BLOBS, ~BLOBS]))
    elif how in ("bilinear", "lanczos", "bilinear black on white"):
        small = Image.fromarray(~BLOBS if "white" in how else BLOBS).resize((40, 30), 0)
        small.resize((64, 48), Image.Resampling[how.split()[0].upper()]).save(path)
    elif how == "shrunk":
        large = Image.fromarray(BLOBS).resize((160, 120), 0)
        large.resize((64, 48), Image.Resampling.BILINEAR).save(path)
    else:
        colour, _, quality = how.split()
        pixels = BLOBS if colour == "grey" else np.dstack([BLOBS, 0 * BLOBS, 0 * BLOBS])
        Image.fromarray(pixels).save(jpeg := io.BytesIO(), "JPEG", quality=int(quality))
        Image.open(jpeg).save(path)


@pytest.mark.parametrize(
    "how",
    [
        *("white is zero", "array of truths", "floats", "inverting table", "inverted palette"),
        *("black on white", "red on white", "bilinear", "lanczos", "bilinear black on white"),
        *("shrunk", "grey jpeg 30", "grey jpeg 75", "grey jpeg 95", "grey jpeg 100", "red jpeg 80"),
    ],
)
def test_two_blobs_are_two_objects_and_two_classes_however_they_were_saved(tmp_path, how):
    save(tmp_path / "1.png", BLOBS)
    write_blobs(tmp_path / "1_mask.tif", how)
    found = data.load_objects(tmp_path).train
    assert found.instances.max() == 2
    assert np.mean(found.labels[0] != (BLOBS > 0)) < 0.03
    classes = data.load_masks(tmp_path).train
    assert len(classes.classes) == 2
    if not re.search("on white|inverted|red", how):
        assert classes.classes == ("0", "255")
        np.testing.assert_array_equal(classes.labels, found.labels)


@pytest.mark.parametrize("third", [1, 127])
def test_blends_of_three_classes_are_refused(tmp_path, third):
    three = np.where(np.arange(64) < 30, BLOBS // 255 * third, BLOBS)
    blended = Image.fromarray(three).resize((100, 75), Image.Resampling.BILINEAR)
    with pytest.raises(ValueError, match="Resize masks by nearest neighbour"):
        data.load_masks(folder_with(tmp_path, np.asarray(blended)))


@pytest.mark.parametrize("quality", [30, 75, 95, 100])
@pytest.mark.parametrize("colours", [[0, 127, 255], [0, 60, 200], COLOURS[:, [0, 2, 1]]])
def test_a_third_class_under_the_noise_of_jpeg_is_refused(tmp_path, colours, quality):
    three = np.uint8(colours)[BLOBS // 255 * np.where(np.arange(64) < 30, 1, 2)]
    Image.fromarray(three).save(jpeg := io.BytesIO(), "JPEG", quality=quality)
    with pytest.raises(ValueError, match="never save them as JPEG"):
        data.load_masks(folder_with(tmp_path, np.asarray(Image.open(jpeg))))


@pytest.mark.parametrize("thin", [(17, 19, 4), (17, 19, 4, 5, 12, 13, 14, 15)])
def test_thin_classes_with_numbers_near_those_of_solid_ones_are_no_noise(tmp_path, thin):
    street = np.full((64, 64), 7, np.uint8)
    street[:20], street[:8], street[58:] = 21, 23, 1
    street[40:50, 5:20], street[40:50, 40:50] = 26, 33
    street[2:30, 10:60:12] = thin[0]
    for number, value in enumerate(thin[1:]):
        street[12 + 3 * number : 14 + 3 * number, 4 + number % 2 : 60 : 12] = value
    train = data.load_masks(folder_with(tmp_path, street)).train
    np.testing.assert_array_equal(np.array(train.classes, int)[train.labels[0]], street)


def test_thin_classes_and_tiny_objects_that_touch_are_no_blends(tmp_path):
    lines = np.zeros((30, 30), np.uint8)
    lines[2::6], lines[5::12], lines[20:, :8] = 80, 160, 255
    assert len(data.load_masks(folder_with(tmp_path / "a", lines)).train.classes) == 4
    lines[lines == 80], lines[3::6], lines[lines == 160] = 1, 2, 3
    assert len(data.load_masks(folder_with(tmp_path / "c", lines)).train.classes) == 5
    tiles = np.pad(np.arange(1, 101, dtype=np.uint8).reshape(10, 10).repeat(2, 0).repeat(2, 1), 9)
    assert data.load_objects(folder_with(tmp_path / "b", tiles)).train.instances.max() == 100


def test_cells_that_fill_the_frame_are_not_the_background(tmp_path):
    cells = np.full((30, 30), 255, np.uint8)
    cells[10], cells[:, 12] = 0, 0
    assert data.load_objects(folder_with(tmp_path, cells)).train.instances.max() == 4


def test_an_unclear_background_is_refused_until_it_is_given(tmp_path):
    root = folder_with(tmp_path, BLOBS, ~BLOBS)
    with pytest.raises(ValueError, match="--background=black or --background=white"):
        data.load_objects(root)
    for background, counts in ("black", [2, 1]), ("white", [1, 2]):
        found = data.load_objects(root, background=background).train
        assert found.instances.max((1, 2)).tolist() == counts


@pytest.mark.parametrize("radius", [None, 4])
def test_dots_in_masks_are_read_as_points(tmp_path, radius):
    dots = np.zeros((30, 40), np.uint8)
    dots[[5, 20], [7, 30]] = 255
    folder_with(tmp_path, dots)
    (tmp_path / "points.csv").write_text("path,x,y\nImages/0.png,7,5\nImages/0.png,30,20")
    drawn, listed = (
        data.load_objects(s, radius=radius).train for s in (tmp_path, tmp_path / "points.csv")
    )
    assert (drawn.fingerprint, drawn.reading) == (listed.fingerprint, listed.reading)


@pytest.mark.parametrize(("tag", "width", "fits"), [(3, 12, False), (6, 10, False), (6, 12, True)])
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_a_mask_that_could_lie_either_way_is_refused(tmp_path, suffix, tag, width, fits):
    exif = Image.Exif()
    exif[274] = tag
    Image.fromarray(THIRDS[:, :width]).save(tmp_path / f"1.{suffix}", exif=exif)
    upright = np.rot90(THIRDS[:, :width], 2 if tag == 3 else -1)
    save(tmp_path / "1_mask.png", upright)
    if not fits:
        with pytest.raises(ValueError, match="stored or on the upright image"):
            data.load_masks(tmp_path)
        Image.fromarray(THIRDS[:, :width]).save(tmp_path / "1_mask.png", exif=exif)
    np.testing.assert_array_equal(data.load_masks(tmp_path).train.labels[0], upright)


def test_the_exports_of_cvat_and_cellpose(tmp_path):
    save(tmp_path / "cvat/JPEGImages/a.jpg", THIRDS)
    save(tmp_path / "cvat/SegmentationClass/a.png", COLOURS[np.sign(THIRDS)])
    save(tmp_path / "cvat/SegmentationObject/a.png", COLOURS[THIRDS])
    assert data.load_masks(tmp_path / "cvat").train.classes == ("0", "#ff0000")
    assert data.load_objects(tmp_path / "cvat").train.instances.max() == 2
    for name in "a.tif", "a_masks.tif", "a_flows.tif", "b_img.tif", "b_cp_masks.png":
        save(tmp_path / "cellpose" / name, THIRDS)
    assert data.load_objects(tmp_path / "cellpose").train.instances.max((1, 2)).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("folders", "counts"),
    [
        (["images/test_tube", "images/beaker"], [2, 0, 0]),
        (["images/test_tube"], [1, 0, 0]),
        (["images/dev board", "images/test tube"], [2, 0, 0]),
        (["train/images/test_tube", "val2017/images"], [1, 1, 0]),
        (["stage1_train/images", "stage1_test/images", "more/images"], [2, 0, 1]),
        (["train/images", "test_hard/images"], [1, 0, 1]),
        (["train/images", "extra/images", "test_hospitalB/images"], [2, 0, 1]),
        (["images/train", "images/extra", "images/test_hospitalB"], [2, 0, 1]),
        (["images", "test_external/images"], [1, 0, 1]),
        (["raw/images", "raw/test_external/images"], [1, 0, 1]),
    ],
)
def test_only_split_folders_make_splits(tmp_path, folders, counts):
    for folder in folders:
        save(tmp_path / folder / "1.png", THIRDS)
        save(tmp_path / folder.replace("images", "masks") / "1.png", THIRDS)
    assert [len(part or ()) for part in data.load_masks(tmp_path)] == counts
    table = tmp_path / "points.csv"
    table.write_text("path,x,y\n" + "".join(f"{folder}/1.png,5,5\n" for folder in folders))
    assert [len(part or ()) for part in data.load_objects(table)] == counts


def test_points_whose_paths_start_inside_the_images_folder(tmp_path):
    for folder in "test_tube", "beaker":
        save(tmp_path / "images" / folder / "1.png", THIRDS)
    (tmp_path / "points.csv").write_text("path,x,y\ntest_tube/1.png,5,5\nbeaker/1.png,5,5")
    assert [len(part or ()) for part in data.load_objects(tmp_path / "points.csv")] == [2, 0, 0]


@pytest.mark.parametrize(
    ("folders", "counts"),
    [
        ("images gt test_images test_gt", [1, 0, 1]),
        ("images annotations val_images val_annotations", [1, 1, 0]),
        ("inputs seg test_inputs test_seg", [1, 0, 1]),
    ],
)
def test_a_split_may_be_named_with_any_word_for_images_and_masks(tmp_path, folders, counts):
    for folder in folders.split():
        save(tmp_path / folder / "1.png", THIRDS)
    assert [len(part or ()) for part in data.load_masks(tmp_path)] == counts


def test_validation_and_test_masks_alone_are_refused(tmp_path):
    for split in "val", "test":
        folder_with(tmp_path / split, THIRDS)
    with pytest.raises(ValueError, match="only validation and test"):
        data.load_masks(tmp_path)


@pytest.mark.parametrize("load", [data.load_masks, data.load_objects])
def test_images_get_the_channels_and_peak_of_the_model(tmp_path, load):
    save(tmp_path / "1.png", 100 * THIRDS[..., None].repeat(3, 2))
    save(tmp_path / "1_mask.png", THIRDS)
    train = load(tmp_path, maps=3, peak=4095).train
    net = dc.nets.parse("1x1x1-3N")
    model = dc.Model(net, {}, (1, 1, 3), train.classes, peak=4095, pixel_type="uint16")
    for like in train, model:
        assert load(tmp_path, like=like).train.fingerprint == train.fingerprint
        own = load(tmp_path, like=like, maps=1, peak=255).train
        assert (own.image_shape[2], own.peak) == (1, 255)


def test_random_clean_masks_are_left_as_they_are():
    rng = np.random.default_rng(0)
    for size in rng.choice([16, 32, 64], 200).tolist():
        brush = ImageDraw.Draw(image := Image.new("L", (size, size)))
        for value in rng.choice(256, rng.integers(4, 20), replace=False).tolist() * 2:
            box = np.sort(rng.uniform(0, size, (2, 2)), axis=0).ravel().tolist()
            rng.choice([brush.line, brush.line, brush.ellipse, brush.rectangle])(box, value)
        drawn = [masks.Mask(np.asarray(image, np.int32))]
        assert masks.without_blends(drawn, NAMES) is drawn


def test_nested_rings_of_rising_values_are_classes(tmp_path):
    rings = sum(60 * (discs((40, 40), np.array([[20, 20]]), r) > 0) for r in (14, 13, 12, 11))
    assert len(data.load_masks(folder_with(tmp_path, np.uint8(rings))).train.classes) == 5


@pytest.mark.parametrize("how", ["BILINEAR", "BICUBIC", "LANCZOS"])
@pytest.mark.parametrize("size", [(16, 12), (12, 9), (20, 15)])
def test_a_tiny_third_class_that_was_shrunk_is_refused(tmp_path, how, size):
    three = Image.fromarray(np.where(np.arange(64) < 30, BLOBS // 2, BLOBS))
    with pytest.raises(ValueError, match="nearest neighbour"):
        data.load_masks(
            folder_with(tmp_path, np.asarray(three.resize(size, Image.Resampling[how])))
        )


def random_ellipses(rng, size, fills, outlines):
    brush = ImageDraw.Draw(image := Image.new("L", (size, size)))
    for fill, outline in zip(fills, outlines, strict=True):
        middle, radii = rng.uniform(0.15, 0.85, 2) * size, rng.uniform(0.1, 0.25, 2) * size
        brush.ellipse([*(middle - radii), *(middle + radii)], fill, outline)
    return image


@pytest.mark.parametrize("values", [(127, 255), (60, 200), (10, 20), (85, 170, 255)])
@pytest.mark.parametrize("factor", [2, 3, 4])
def test_sets_of_tiny_masks_that_were_shrunk_by_averaging_are_refused(values, factor):
    rng = np.random.default_rng(factor)
    for size in rng.integers(12, 21, 20).tolist():
        large = [random_ellipses(rng, size * factor, values, values) for _ in range(3)]
        drawn = [masks.Mask(np.asarray(one.reduce(factor), np.int32)) for one in large]
        with pytest.raises(ValueError, match="nearest neighbour"):
            masks.without_blends(drawn, NAMES)


@pytest.mark.parametrize("factor", [1, 2])
@pytest.mark.parametrize("values", [((255, 255), (128, 128)), ((126, 252), (63, 189))])
def test_outlines_between_cells_and_background_are_classes(values, factor):
    rng = np.random.default_rng(0)
    for size in rng.integers(24, 65, 20).tolist():
        large = [random_ellipses(rng, size * factor, *values) for _ in range(3)]
        drawn = [masks.Mask(np.asarray(one.resize((size, size), 0), np.int32)) for one in large]
        assert masks.without_blends(drawn, NAMES) is drawn


@pytest.mark.parametrize("method", ["BILINEAR", "BICUBIC", "LANCZOS"])
def test_numbered_objects_that_were_resized_smoothly_are_refused(method):
    rng = np.random.default_rng(0)
    centres = rng.integers(0, 128, (3, 30, 2))
    large = [Image.fromarray(np.uint8(discs((128, 128), each, 6))) for each in centres]
    sharp, smooth = (
        [masks.Mask(np.asarray(one.resize((90, 90), how), np.int32)) for one in large]
        for how in (Image.Resampling.NEAREST, Image.Resampling[method])
    )
    assert masks.without_blends(sharp, NAMES) is sharp
    with pytest.raises(ValueError, match="nearest neighbour"):
        masks.without_blends(smooth, NAMES)


def scattered(rng, values, outline=None):
    """Three objects of each value, of which some touch."""
    brush = ImageDraw.Draw(image := Image.new("L", (160, 160)))
    for value in rng.permutation(3 * values).tolist():
        middle, radii = rng.uniform(20, 140, 2), rng.uniform(10, 20, 2)
        brush.ellipse([*(middle - radii), *(middle + radii)], value, outline)
    return image


def damaged(image, how):
    method, amount = how.split()
    if method != "JPEG":
        return image.resize([round(160 * float(amount))] * 2, Image.Resampling[method])
    image.save(jpeg := io.BytesIO(), "JPEG", quality=int(amount))
    return Image.open(jpeg)


def as_masks(images):
    return [masks.Mask(np.asarray(image, np.int32)) for image in images]


JPEGS = ["JPEG 75", "JPEG 90", "JPEG 95"]
RESIZINGS = ["BILINEAR 0.6", "BILINEAR 2", "BICUBIC 1.3", "LANCZOS 0.8"]


@pytest.mark.parametrize("how", JPEGS + RESIZINGS)
@pytest.mark.parametrize("values", [[1, 2], [1, 2, 3]])
def test_small_class_numbers_that_were_blended_are_refused(values, how):
    rng = np.random.default_rng(0)
    clean = [scattered(rng, values) for _ in NAMES]
    sharp = as_masks(clean)
    assert masks.without_blends(sharp, NAMES) is sharp
    with pytest.raises(ValueError, match="nearest neighbour"):
        masks.without_blends(as_masks(damaged(one, how) for one in clean), NAMES)
    clean[5] = damaged(clean[5], how)
    with pytest.raises(ValueError, match=r": '5\.png'\. Resize"):
        masks.without_blends(as_masks(clean), NAMES)


@pytest.mark.parametrize("how", JPEGS)
def test_a_class_that_jpeg_added_to_0_and_1_is_refused(how):
    rng = np.random.default_rng(0)
    drawn = as_masks(damaged(scattered(rng, [1, 1]), how) for _ in NAMES)
    assert max(mask.values.max() for mask in drawn) == 2
    with pytest.raises(ValueError, match="once JPEG"):
        masks.without_blends(drawn, NAMES)


@pytest.mark.parametrize("widths", [(1, 1), (2, 2), (1, 3), (1, 9)])
@pytest.mark.parametrize("step", [1, 2])
def test_a_drawn_rim_of_1_round_2_is_a_class(widths, step):
    rng, drawn = np.random.default_rng(0), []
    for _ in NAMES:
        mask = np.zeros((128, 128), np.uint8)
        for centre in rng.integers(0, 128, (10, 2)):
            core = rng.uniform(4, 12)
            for value, radius in (1, core + rng.uniform(*widths)), (2, core):
                mask[np.hypot(*(np.indices(mask.shape).T - centre).T) < radius] = value
        drawn += as_masks([mask[::step, ::step]])
    assert masks.without_blends(drawn, NAMES) is drawn


@pytest.mark.parametrize("how", [*JPEGS, "BILINEAR 1.3", "BILINEAR 2", "BICUBIC 1.5"])
@pytest.mark.parametrize("count", [1, 4])
def test_a_grey_outline_that_was_blended_does_not_disappear(how, count):
    rng = np.random.default_rng(0)
    images = [scattered(rng, [255], outline=128) for _ in range(4)]
    images[:count] = [damaged(one, how) for one in images[:count]]
    with pytest.raises(ValueError, match="blended edges"):
        masks.without_blends(as_masks(images), NAMES)


def test_dots_in_a_clean_mask_are_not_erased_with_the_blends_of_another():
    rng = np.random.default_rng(0)
    blended, dotted = damaged(scattered(rng, [255]), "BILINEAR 0.8"), scattered(rng, [255])
    ImageDraw.Draw(dotted).point([(3, 3), (150, 5)], 100)
    with pytest.raises(ValueError, match="blended edges"):
        masks.without_blends(as_masks([blended, dotted]), NAMES)


def test_blended_numbers_in_the_red_channel_are_refused(tmp_path):
    red = np.asarray(damaged(scattered(np.random.default_rng(0), [1, 2]), "BILINEAR 0.8"))
    with pytest.raises(ValueError, match="blended edges"):
        data.load_masks(folder_with(tmp_path, np.dstack([red, 0 * red, 0 * red])))


def test_a_soft_brush_ends_at_half_its_opacity(tmp_path):
    alpha = np.clip(14 - np.hypot(*np.indices((40, 40)) - 20), 0, 8) * 25
    stroke = np.uint8(np.dstack([np.full((40, 40, 3), [255, 0, 0]), alpha]))
    train = data.load_masks(folder_with(tmp_path, stroke)).train
    np.testing.assert_array_equal(train.labels[0], stroke[..., 3] > 100)


@pytest.mark.parametrize(
    ("first", "second", "palette"),
    [
        (BLOBS, BLOBS.astype(np.uint16) * 257, None),
        (BLOBS, np.dstack([BLOBS] * 4), None),
        (THIRDS, THIRDS, COLOURS),
    ],
)
def test_masks_that_write_one_class_in_two_ways_are_refused(tmp_path, first, second, palette):
    with pytest.raises(ValueError, match="Save them all"):
        data.load_masks(folder_with(tmp_path, first, second, palettes=(None, palette)))
