import fnmatch
import re
from unittest.mock import Mock

import numpy as np
import pytest

from deepconv import data
from deepconv.data.sources import lookup, split_tables
from deepconv.data.sources.split_tables import Place

IMAGES = ["cat/1.png", "cat/2.png", "dog/3.png", "dog/4.png"]
TABLE = b"path,group,split\n1,P1,train\n2.png,P2,test\ndog/3,p1,train\n*4*,P2,test"
MASK = np.eye(8, dtype=np.uint8) * 255


def places(splits):
    return {
        name: None if part.groups is None else part.groups.tolist()
        for name, part in splits._asdict().items()
        if part
    }


@pytest.fixture
def photos(save, tmp_path):
    for name in IMAGES:
        save(f"photos/{name}")
    return tmp_path / "photos"


@pytest.fixture
def slides(save, tmp_path):
    for number, split in enumerate(["train", "train", "test"]):
        save(f"slides/{split}/images/{number}.png")
        save(f"slides/{split}/masks/{number}.png", MASK)
    return tmp_path / "slides"


@pytest.mark.parametrize(
    "name",
    ["splits.csv", "Split.CSV", "train_test_split.txt", "groups.tsv", "notes/all.csv", "cat/a.csv"],
)
def test_a_table_in_a_folder_of_classes_is_known_by_its_headings(save, photos, name):
    save(f"photos/{name}", TABLE)
    splits = data.load_splits(photos)
    assert places(splits) == {"train": ["P1", "P1"], "test": ["P2", "P2"]}
    assert splits.test.files.tolist() == [str(photos / IMAGES[at]) for at in (1, 3)]
    assert splits.test.labels.tolist() == [0, 1]


@pytest.mark.parametrize("name", ["split.csv", "train/splits.csv", "train/images/patients.csv"])
@pytest.mark.parametrize("source", [".", "train"])
@pytest.mark.parametrize("start", ["", "train/images/", "/elsewhere/slides/train/images/"])
def test_a_table_groups_masks_wherever_it_lies(save, slides, name, source, start):
    save(f"slides/{name}", f"file;patient\n{start}0.png;7\n{start}1.png;7".encode("utf-16"))
    assert data.load_masks(slides / source).train.groups.tolist() == ["7", "7"]


def test_a_pattern_does_not_match_the_folders_above_the_images(save, photos):
    save("photos/notes/splits.csv", b"path,group\n../cat/1.png,A\n*photos*,B")
    with pytest.raises(ValueError, match="line 3: no labelled image is named"):
        data.load(photos)


def test_each_folder_may_have_its_own_table_and_they_must_agree(save, slides):
    save("slides/train/splits.csv", b"path,group\n*,A")
    save("slides/test/splits.csv", b"path,group\n*,B")
    assert places(data.load_masks(slides)) == {"train": ["A", "A"], "test": ["B"]}
    save("slides/test/splits.csv", b"path,group\n*,a")
    with pytest.raises(ValueError, match="groups 'a' among both"):
        data.load_masks(slides)
    save("slides/groups.csv", b"path,group\n0,C")
    with pytest.raises(ValueError, match=r"groups\.csv.*splits\.csv give 0\.png two groups"):
        data.load_masks(slides)


def test_a_table_beside_a_label_file_may_cover_more_images(save, photos):
    save("photos/split.csv", TABLE)
    labels = save("photos/labels.csv", b"path,label\ncat/1,a\ncat/2,a\ndog/3,b")
    assert places(data.load_splits(labels)) == {"train": ["P1", "P1"], "test": ["P2"]}
    assert places(data.load_splits(save("photos/t.csv", b"path,label\ncat/2,a"))) == {
        "train": ["P2"]
    }
    save("photos/split.csv", TABLE + b"\n5.png,P3,test")
    with pytest.raises(ValueError, match="line 6: no labelled image is named"):
        data.load_splits(labels)


def test_a_table_beside_a_folders_points(save, photos):
    save("photos/split.csv", TABLE)
    save("photos/points.csv", "\n".join(["path,x,y", *(f"{n},3,4" for n in IMAGES)]).encode())
    assert places(data.load_objects(photos, radius=2))["test"] == ["P2", "P2"]


def test_other_editions_of_a_label_file_do_not_count(save, photos):
    save("photos/split_2.csv", b"path,label,split\ncat/1,a,test\ncat/2,a,train")
    labels = save("photos/split_1.csv", b"path,label,split\ncat/1,a,train\ncat/2,a,test")
    assert data.load_splits(labels).test.files.tolist() == [str(photos / IMAGES[1])]


@pytest.mark.parametrize(
    "content",
    [b"id,set\n1,A\n2,B", b"path,group,split\nother.png,1,test", b"\xff\xfe\x00\xd8", b""],
)
def test_a_table_about_something_else_changes_nothing(save, photos, content):
    save("photos/notes.csv", content)
    assert places(data.load_splits(photos)) == {"train": None}


def test_a_table_of_another_name_only_adds_what_the_folders_lack(save, slides):
    save("slides/old.csv", b"path,split,patient,age\n0,test,7,40\n2,train,8,50\n9,train,9,60")
    splits = data.load_masks(slides)
    assert (splits.train.groups[0], len(splits.train), places(splits)["test"]) == ("7", 2, ["8"])


def test_a_table_of_splits_that_cannot_be_read_is_refused(save, photos):
    save("photos/split.csv", b"1.png,0\n2.png,1")
    with pytest.raises(ValueError, match=r"split\.csv needs a column headed 'path'"):
        data.load(photos)


@pytest.mark.parametrize("unlabelled", [b"", b"\n8.png,P3,unlabelled\n9.png,P3,,,stray"])
def test_a_table_of_another_name_says_what_it_gave(save, photos, unlabelled):
    save("photos/metadata.csv", TABLE + unlabelled)
    with pytest.warns(UserWarning) as caught:
        assert places(data.load_splits(photos)) == {"train": ["P1", "P1"], "test": ["P2", "P2"]}
    for warning, column in zip(caught, ["splits", "groups"], strict=True):
        assert re.match(rf"Took the {column} of 4 images from .*metadata", str(warning.message))


def test_a_table_of_another_name_beside_a_label_file_gives_only_groups(save, photos):
    save("photos/metadata.csv", TABLE)
    labels = save("photos/labels.csv", b"path,label\ncat/1,a\ncat/2,a\ndog/3,b")
    with pytest.warns(UserWarning, match="Took the groups of 3 images"):
        assert places(data.load_splits(labels)) == {"train": ["P1", "P2", "P1"]}


def test_an_open_quote_in_a_table_of_another_name_is_refused(save, photos):
    save("photos/metadata.csv", b'path,group,note\n1,A\n9,B,"open\n2.png,A\n3.png,C')
    with pytest.raises(ValueError, match=r"Close the quote.* Move away a table"):
        data.load(photos)


def test_your_own_splits_overrule_those_that_came_with_the_images(save, photos):
    save("photos/metadata.csv", TABLE)
    save("photos/splits.csv", b"path,split\n1,test\n3,test")
    with pytest.warns(UserWarning, match="Took the groups"):
        assert places(data.load_splits(photos)) == {"train": ["P2", "P2"], "test": ["P1", "P1"]}


def test_splits_by_names_that_classes_share_are_named_as_unused(save, photos):
    save("photos/dog/1.png")
    save("photos/labels.csv", b"filename,label,split\n1.png,cat,test\n2.png,cat,train")
    with pytest.warns(UserWarning, match=r"not used, since '1\.png' names several images"):
        assert places(data.load_splits(photos)) == {"train": None}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("groups.csv", b"id,group\ncat,felines\ndog,canines"),
        ("split_summary.csv", b"split,images\ntrain,800\ntest,200"),
        ("split_log.csv", b"path,split\n/raw/a.png,train\n/raw/b.png,test"),
    ],
)
def test_a_table_that_names_no_image_is_named_as_unused(save, photos, name, content):
    table = save(f"photos/{name}", content)
    with pytest.warns(UserWarning, match=f"{name} is not used"):
        assert places(data.load_splits(photos)) == {"train": None}
    table.rename(photos / "splits.csv")
    with pytest.raises(ValueError, match="line 2: no labelled image is named"):
        data.load(photos)


def test_patterns_match_as_fnmatch_does(tmp_path):
    rng = np.random.default_rng(0)

    def texts(letters, count):
        return {"".join(rng.choice(list(letters), rng.integers(1, 6))) for _ in range(count)}

    names = texts("ab_[]", 200)
    patterns = texts("ab_**?[]!", 500) - names
    found = lookup.Index(tmp_path, [tmp_path / name for name in names]).find(tmp_path, patterns)
    assert len(found) > 50
    for pattern in patterns:
        assert {path.name for path in found.get(pattern, ())} == {*fnmatch.filter(names, pattern)}


@pytest.mark.parametrize("has_own_tables", [False, True])
def test_the_work_for_a_patient_does_not_grow_with_their_number(
    save, tmp_path, monkeypatch, has_own_tables
):
    def steps(count):
        root = tmp_path / str(count)
        images = {root / f"{n}/scan_{n:03}_a.png": Place("train", "") for n in range(count)}
        lines = [f"*scan_{n:03}_*.png,P{n}" for n in range(count)]
        parts = {f"{n}/": [line] for n, line in enumerate(lines)} if has_own_tables else {"": lines}
        found = [
            save(f"{count}/{folder}splits.csv", "\n".join(["path,group", *own]).encode())
            for folder, own in parts.items()
        ]
        with monkeypatch.context() as patch:
            patch.setattr(lookup, "class_name", spelt := Mock(wraps=lookup.class_name))
            patch.setattr(fnmatch, "filter", tried := Mock(wraps=fnmatch.filter))
            moved = split_tables.placed(root, found, images)
        assert [place.group for place in moved.values()] == [f"P{n}" for n in range(count)]
        return spelt.call_count + sum(len(call.args[0]) for call in tried.call_args_list)

    assert steps(80) < 5 * steps(20)
