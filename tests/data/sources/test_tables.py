import pytest
from numpy.testing import assert_array_equal

from deepconv import data
from tests.data.helpers import names


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nimg/007,é\nimg/b.png,01\nimg/c.png,é\n",
        "\ufeffFile Name;Class\r\nimg\\007;é\r\nimg\\b.png;01\r\n.\\img\\c.png;é\r\n;\r\n",
        "sep=;\nParts, 2024;;\n\nn;LABEL ;Path\n1; é;img/007\n\n2;01;IMG/B.PNG\n3;e\u0301;img/c\n",
        'id\tlabels\n"007"\té\nb\t01\nid\tlabels\nc\té\nc\té\n',
        "picture,species\nimg/007,é\nimg/b.png,01\nimg/c.png,é",
        "Image labels\n\nimg/007,é\nimg/b.png,01\nimg/c.png,é",
        "Parts, 2024\npicture,species\nimg/007,é\nimg/b.png,01\nimg/c.png,é",
        "img/007 é\nimg/b.png   01 \nimg/c.png é\n",
        "\ufeffpath|label\rimg/007|é\r\ufeffPath|Label\rimg/b.png|01\rimg/c.png|é",
        "é,img/007\n01,img/b.png\né,img/c.png",
    ],
)
def test_a_table_as_spreadsheets_save_it(save, pictures, text):
    train, _ = data.load(save("labels.CSV", text.encode()))
    assert names(train) == ["é", "01", "é"]
    assert_array_equal(train.images, pictures)


def test_a_table_with_splits_and_groups(save, pictures):
    text = b"path,label,split,group\n007,a,Train,x\nb.png,b,train,x\nc.png,b,TEST,y"
    train, validation, test = data.load_splits(save("t.csv", text))
    assert (train.groups.tolist(), validation, test.labels.tolist()) == (["x", "x"], None, [1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"path,label\nb.png,a\nx.png,a\n7,a", r"(?s)x\.png \(line 3.*7 \(line 4"),
        (b"path,label\nb.png,\n", "line 2.*lacks a path or a label"),
        (b"path,label\nb.png,a,b\n", "line 2.*more cells"),
        (b"path,label\nb.png,a\nB.PNG,b", "lines 2 and 3.*two labels"),
        (b"path,label\nb.png,cat\nc.png,Cat", "two spellings"),
        (b"path,label\nb.png,cat\nc.png,cat.", "two spellings"),
        (b"path,label,split\nb.png,a,later", "'later'"),
        (b"x,y,z\nb.png,1,2", "'path' and 'label'"),
        (b'path,label\nb.png,"a\nc.png,b\n', "Close the quote"),
        (b"path;label\nb.png;0,5\nc.png;0.5", "two spellings"),
        (b"path,label\n", "lists no images"),
        ("path,label\nb.png,кошка".encode("cp1251"), "line 2.*CSV UTF-8"),
        (b"path,label\nb.png,1.0\nc.png,1", "two spellings"),
        (b"path,label,split,group\nb.png,a,train,P1\nc.png,a,test,p1", "groups 'P1' among both"),
        (b"path,label,split,Patient ID\nb.png,a,train,7\nc.png,a,val,7.0", "groups '7'"),
    ],
)
def test_an_unclear_table_is_refused_with_the_cause(save, pictures, text, message):
    with pytest.raises(ValueError, match=message):
        data.load(save("t.csv", text))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("label", ["café", "Größe 5 µm", "pää", "limón 90°"])
def test_the_encodings_of_spreadsheets(save, pictures, encoding, label):
    text = f"path\tlabel\r\nb.png\t{label}\r\nc.png\tx\r\n"
    assert names(data.load(save("t.txt", text.encode(encoding)))[0]) == [label, "x"]


def test_spaces_that_look_alike_are_alike(save, pictures):
    text = "path,label\nb.png,red fox\nc.png,red\u00a0fox\u200b\n007,\u00a0red fox"
    train, _ = data.load(save("t.csv", text.encode()))
    assert train.classes == ("red fox",)
    assert train.with_classes(["a", "red\u00a0fox"]).labels.tolist() == [1, 1, 1]


def test_a_patient_is_a_group_and_other_columns_are_named(save, pictures):
    text = b"path,label,patient_id,is_valid\nb.png,a,7,True\nc.png,a,8,False"
    with pytest.warns(UserWarning, match="columns 'is_valid' are not used"):
        assert data.load(save("t.csv", text))[0].groups.tolist() == ["7", "8"]


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1250", ["żółw", "łoś", "kůň šedý", "kočka", "kotě", "koń", "ręka", "tygř", "kő"]),
        ("cp1257", ["kaķis", "katė", "māja"]),
        ("cp1251", ["да", "й"]),
        ("cp1253", ["γάτα"]),
        ("cp1254", ["kuş", "kap\u0131"]),
        ("mac_roman", ["café", "Größe", "grün", "limón"]),
        ("cp850", ["café", "Käse", "grün", "sofá", "città"]),
        ("shift_jis", ["ねこ", "犬と猫"]),
        ("gbk", ["小狗", "狗", "飞机"]),
        ("euc_kr", ["고양이"]),
    ],
)
def test_other_code_pages_are_not_taken_for_western_text(save, pictures, encoding, labels):
    for label in labels:
        with pytest.raises(ValueError, match="CSV UTF-8"):
            data.load(save("t.csv", f"path,label\nb.png,{label}".encode(encoding)))


def test_the_names_of_files_prove_their_letters(save):
    save("pêche/1.png")
    table = save("t.csv", "path;label\npêche/1.png;pêche".encode("cp1252"))
    assert names(data.load(table)[0]) == ["pêche"]


@pytest.mark.parametrize("path", ["é", "kočka"])
def test_the_names_of_files_prove_no_other_letters(save, path):
    save(f"{path}.png")
    with pytest.raises(ValueError, match=r"not Unicode.*CSV UTF-8"):
        data.load(save("t.csv", f"path;label\n{path}.png;kočka".encode("cp1250")))


def test_titles_and_groups_may_be_in_any_code_page(save, pictures):
    text = "Снимки\npath;label;group\nb.png;a;Иван\nc.png;b;Пётр\n007;b;Иван"
    assert data.load(save("t.csv", text.encode("cp1251")))[0].units.tolist() == [0, 1, 0]


def test_an_image_in_two_groups_is_refused(save, pictures):
    with pytest.raises(ValueError, match="two groups"):
        data.load(save("t.csv", b"path,label,group\nb.png,a,1\nb.png,a,2"))


def test_a_comma_in_a_name_does_not_separate_a_table_without_headings(save, pictures):
    assert names(data.load(save("t.csv", b"a, b;b.png\nc, d;c.png"))[0]) == ["a, b", "c, d"]
