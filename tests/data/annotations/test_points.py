import numpy as np
import pytest

from deepconv import data
from tests.data.helpers import save


def test_a_split_column_keeps_test_points_out_of_training(tmp_path):
    for name in "123":
        save(tmp_path / f"{name}.png", np.zeros((20, 30), np.uint8))
    (tmp_path / "points.csv").write_text("path,x,y,split\n1,5,5,train\n2,5,5,Test\n3,,,test")
    train, _, test = data.load_objects(tmp_path)
    assert (len(train), len(test)) == (1, 2)


def test_a_group_column_keeps_related_images_together(tmp_path):
    lines = ["path;x;y;Group"]
    for number in range(9):
        save(tmp_path / f"{number}.png", np.zeros((20, 30), np.uint8))
        lines += [f"{number};5;5;{'ab'[number % 2] * (number < 7)}", f"{number};15;5;"]
    (tmp_path / "points.csv").write_text("\n".join(lines))
    train = data.load_objects(tmp_path).train
    assert (train.groups[:7].tolist(), len(set(train.groups))) == (list("abababa"), 4)
    for seed in range(4):
        rest, held = train.split(0.3, seed=seed)
        assert not set(rest.groups) & set(held.groups)


def test_points_from_a_spreadsheet(tmp_path):
    for name in ("007", "empty"):
        save(tmp_path / "images" / f"{name}.png", np.zeros((20, 30), np.uint8))
    text = "\ufeffCounts\n\nFile;X;Y;Class\n007;5,2;10;b\n007;8;10;a\n;;;\nEMPTY.png;;;\n"
    (tmp_path / "points.csv").write_text(text, encoding="utf-8")
    train = data.load_objects(tmp_path, radius=3).train
    assert train.classes == ("background", "a", "b")
    assert train.labels[0, 10, 1:13].tolist() == [0, 2, 2, 2, 2, 2, 1, 1, 1, 1, 1, 0]
    assert train.instances.max((1, 2)).tolist() == [2, 0]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("path,x,y\n1.png,5,25", "line 2: the point lies outside its 30x20"),
        ("path,x,y\n1.png,5,nan", "line 2"),
        ("path,x,y\n2.png,5,5", "2.png .*not found"),
        ("path,x,y,label\n1.png,5,5,Cell\n1.png,9,9,cell", "one way"),
        ("1.png,5,5", "Head them"),
        ("path,x,y,split\n1.png,5,5,later", "'later' is no split"),
        ("path,x,y,split\n1.png,5,5,train\n1.png,9,9,test", "lines 2 and 3.*two splits"),
        ("path,x,y,group\n1.png,5,5,a\n1.png,9,9,b", "lines 2 and 3.*two groups"),
        ("path,x,y\n1.png,0.5,0.25", "in pixels"),
        ('path,x,y,label\n1.png,5,5,"a\n1.png,9,9,b', "line 2.*Close the quote"),
        ('path,x,y,note\n1.png,5,5,"a\n1,9,9,b\n', "line 2.*Close the quote"),
        ('path,x,y,note\n1.png,5,5,"a\n1.png,9,9,b"', "line 2.*Close the quote"),
        ("path,x,y,label\n1.png,5,5,1\n1.png,9,9,1.0", "two spellings"),
        ("path,x,y,w,h\n1.png,24,10,10,4", "'center_x'"),
    ],
)
def test_bad_points_are_named(tmp_path, lines, message):
    save(tmp_path / "1.png", np.zeros((20, 30), np.uint8))
    (tmp_path / "points.csv").write_text(lines)
    with pytest.raises(ValueError, match=message):
        data.load_objects(tmp_path / "points.csv")


def middles(source, **how):
    instances = data.load_objects(source, radius=1, **how).train.instances[0]
    return [np.argwhere(instances == n).mean(0).tolist() for n in range(1, instances.max() + 1)]


@pytest.mark.parametrize(
    "text",
    [
        "path,x,y,width,height\n1.png,10,4,8,6",
        "path,x,y,width,height\n1.png,14,7,30,20",
        "path,center_x,center_y,w,h\n1.png,14,7,8,6",
        "filename,width,height,xmin,ymin,xmax,ymax\n1.png,30,20,10,4,18,10",
        "image;left;top;width;height\n1.png;10;4;8;6",
        "Image,X,Y,BX,BY,Width,Height\n1.png,14,7,10,4,8,6",
    ],
)
def test_an_object_is_the_middle_of_its_box(tmp_path, text):
    save(tmp_path / "1.png", np.zeros((20, 30), np.uint8))
    (tmp_path / "boxes.csv").write_text(text)
    assert middles(tmp_path) == [[7, 14]]


def test_points_that_may_be_percentages_need_their_units(tmp_path):
    save(tmp_path / "1.png", np.zeros((600, 800), np.uint8))
    (tmp_path / "points.csv").write_text("path,x,y\n1.png,10,50\n1.png,90,20")
    with pytest.raises(ValueError, match=r"ambiguous.*--units=percent"):
        data.load_objects(tmp_path)
    assert middles(tmp_path, units="percent") == [[300, 80], [120, 720]]
    assert middles(tmp_path, units="pixels") == [[50, 10], [20, 90]]


def test_unused_columns_are_named_and_a_note_may_span_lines(tmp_path):
    save(tmp_path / "1.png", np.zeros((20, 30), np.uint8))
    (tmp_path / "points.csv").write_text('path,x,y,type,note\n1.png,5,6,a,"faint,\nsmall"')
    with pytest.warns(UserWarning, match="'type', 'note' are not used"):
        assert middles(tmp_path) == [[6, 5]]


def test_a_group_in_two_splits_is_refused(tmp_path):
    for name in "12":
        save(tmp_path / f"{name}.png", np.zeros((20, 30), np.uint8))
    (tmp_path / "points.csv").write_text("path,x,y,split,group\n1,5,5,train,a\n2,5,5,val,A")
    with pytest.raises(ValueError, match="groups 'a' among both"):
        data.load_objects(tmp_path)
