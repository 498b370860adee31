from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from deepconv import data
from deepconv.data.annotations import masks, palettes

THIRDS = np.repeat([0, 1, 2], 4).astype(np.uint8)[None].repeat(10, 0)


COLOURS = np.array([[0, 0, 0], [255, 0, 0], [0, 0, 255]], np.uint8)


WHITE_FIRST = np.array([[255, 255, 255], [0, 0, 0]], np.uint8)


PALETTE = {"0": "0", "1": "#ff0000", "2": "#0000ff"}


def save(path, pixels, palette=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(pixels)
    if palette is not None:
        image.putpalette(palette.ravel().tolist())
    image.save(path)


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
        masks.read_mask(tmp_path / "mask.png")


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
    with pytest.raises(ValueError, match="Some masks hold 0 and 1"):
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
