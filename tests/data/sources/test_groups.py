import contextlib

import numpy as np
import pytest

from deepconv import data

LABELS = "a b a b a b"


@pytest.fixture
def table(save):
    """Writes a table of six images from its columns; "_" is an empty cell."""
    paths = [save(f"set/img/{number}.png").name for number in range(6)]

    def table(columns, name="labels.csv"):
        columns = {"image": " ".join(paths)} | columns
        rows = [columns, *zip(*map(str.split, columns.values()), strict=True)]
        lines = (",".join(cell.strip("_") for cell in row) for row in rows)
        return save(f"set/{name}", "\n".join(lines).encode())

    return table


def partition(source):
    """The groups, numbered in the order of their first images."""
    groups = data.load(source)[0].groups
    return (
        None if groups is None else "".join(str([*dict.fromkeys(groups)].index(g)) for g in groups)
    )


@pytest.mark.parametrize(
    "heading",
    [
        *(
            "lesion_id",
            "slide",
            "Patient ID",
            "subject",
            "case",
            "video",
            "writer",
            "Leaf #",
            "wsi",
        ),
        *("deid_patient_id", "StudyInstanceUID", "video_name", "id_case", "seq_id", "sample_id"),
    ],
)
def test_a_column_that_names_a_group_is_kept_on_one_side(table, heading):
    train, _ = data.load(table({"label": LABELS, heading: "x7 x7 x8 X8 x9 x9"}))
    assert train.groups.tolist() == ["x7", "x7", "x8", "x8", "x9", "x9"]
    rest, held = train.split(0.3)
    assert not np.isin(held.groups, rest.groups).any()


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"writer": "ann ann bob bob cy cy"}, "001122"),
        ({"case": "A A B B C C"}, "001122"),
        ({"lesion_id": "2 2 3 4 5 5", "patient": "7 7 8 8 8 8"}, "001111"),
        ({"slide": "2 2 3 3 4 4", "case_id": "7 7 7 7 8 8"}, "000011"),
        ({"patient": "2 3 4 5 6 6", "slide": "7 7 7 8 8 8"}, "000111"),
        ({"lesion": "1 2 3 1 1 2", "patient": "7 7 7 8 9 9"}, "000122"),  # counted anew for each
        ({"study": "x2 x2 x2 x3 x3 x3", "subject_id": "4 4 5 6 6 7"}, "001223"),
        ({"patient_id": "7 NA 7 _ _ -1", "lesion_id": "2 2 3 4 4 _"}, "000112"),
        ({"lesion_id": "2 2 nan nan _ _"}, "001234"),
        ({"lesion_id": "20 21 21 22 23 23", "patient_id": "7 7 8 8 9 9"}, "001122"),  # PAD-UFES-20
        ({"specimen": "A A A A B B", "patient_id": "7 7 8 8 9 9"}, "001122"),
        ({"study_id": "2 2 2 2 3 3", "mouse": "7 7 8 8 9 9"}, "001122"),
        ({"sample_no": "1 2 3 1 2 3", "writer": "1 1 1 2 2 2"}, "000111"),
        ({"clip": "1 1 2 2 1 2", "video": "7 7 7 8 8 8"}, "000111"),
    ],
)
def test_the_outermost_group_counts(table, columns, expected):
    assert partition(table({"label": LABELS} | columns)) == expected


@pytest.mark.parametrize(
    "columns", [{"PatientName": "anonymous " * 6}, {"lesion": "mole mole mole cyst scar scar"}]
)
def test_patients_make_a_vaguer_column_needless(table, columns):
    with pytest.warns(UserWarning, match=f"{next(iter(columns))}' are not used"):
        assert partition(table({"label": LABELS, "PatientID": "7 7 8 8 9 9"} | columns)) == "001122"


@pytest.mark.parametrize(
    "columns",
    [
        {"id": "2 2 3 3 4 4", "age": "5 5 6 6 7 7", "sex": "m m f f m m", "width": "8 8 8 8 9 9"},
        {"source": "x1 x1 x2 x2 x3 x3", "patient_age": "5 5 6 6 7 7", "lesions": "2 2 3 3 4 4"},
        {"lesion_id": "1 2 3 4 5 6", "case": "p q r s t u", "study_id": "3 3 3 3 3 3"},
        {"case": "upper upper lower lower upper upper", "video": "0 0 1 1 1 0"},
        {"plant": "corn corn bean bean pea pea", "sequence": "T1 T1 T2 T2 T1 T1"},
        {"subject_id": LABELS},
        {"writer": LABELS, "animal_id": "3 4 3 4 3 4", "lesion": "mole cyst mole cyst mole cyst"},
    ],
)
def test_other_columns_give_no_groups(table, columns):
    with pytest.warns(UserWarning, match=", ".join(map(repr, columns))):
        assert partition(table({"label": LABELS} | columns)) is None


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"writer": "2 2 3 3 4 4", "video": "5 6 6 7 7 5"}, "'writer', 'video'.*cut across"),
        ({"lesion": "mole mole cyst cyst scar scar"}, "groups or kinds"),
    ],
)
def test_two_readings_are_refused_until_a_column_is_headed_group(table, columns, message):
    with pytest.raises(ValueError, match=f"{message}.*'group'"):
        data.load(table({"label": LABELS} | columns))
    with pytest.warns(UserWarning, match="are not used"):
        assert partition(table({"label": LABELS, "group": "1 1 1 2 2 2"} | columns)) == "000111"


def test_a_slide_in_two_of_ones_own_splits_is_refused(table):
    columns = {"label": LABELS, "split": "train train train val val val", "slide": "2 2 3 3 4 4"}
    with pytest.raises(ValueError, match="groups '3' among both"):
        data.load(table(columns))


@pytest.mark.parametrize("name", ["splits.csv", "metadata.csv"])
def test_another_table_gives_lesions_and_patients_go_before_them(table, name):
    source = table({"label": LABELS})
    table({"lesion_id": "2 2 3 3 4 4"}, name)
    took = pytest.warns(UserWarning, match="Took the groups")
    with contextlib.nullcontext() if name == "splits.csv" else took:
        assert partition(source) == "001122"
    table({"label": LABELS, "lesion_id": "2 2 3 3 4 4"})
    table({"lesion_id": "2 2 3 3 4 4", "age": "1 1 1 1 1 1"}, name).rename(
        source.with_name("m.csv")
    )
    table({"patient": "7 7 7 7 8 8"}, "people.csv")
    with pytest.warns(UserWarning, match=r"from .*people\.csv"):
        assert partition(source) == "000011"


@pytest.mark.parametrize("name", ["labels.csv", "people.csv"])
def test_lesions_in_a_table_of_splits_do_not_hide_a_patient_on_both_sides(table, name):
    source = table({"label": LABELS})
    table({"label": LABELS, "patient_id": "7 7 8 8 8 8"}, name)
    table({"split": "train train train train test test", "lesion_id": "2 2 3 3 4 4"}, "splits.csv")
    took = pytest.warns(UserWarning, match="Took the groups")
    with took if name == "people.csv" else contextlib.nullcontext():  # noqa: SIM117
        with pytest.raises(ValueError, match="groups '8' among both"):
            data.load(source)


def test_the_paths_in_a_table_of_splits_do_not_overrule_a_group(save):
    paths = [f"patient{n // 2}/{n}.png" for n in range(6)]
    lines = [f"{save(path) and path},{n % 2},{n // 4}" for n, path in enumerate(paths)]
    save("splits.csv", "\n".join(["path,split", *(f"{path},train" for path in paths)]).encode())
    assert partition(save("t.csv", "\n".join(["path,label,group", *lines]).encode())) == "000011"


def test_a_patients_folder_in_the_paths_is_a_group(save):
    paths = [f"train/patient0000{n // 2}/study{n % 2}/view1.png" for n in range(6)]
    lines = [f"{save(path) and path},{n % 2}" for n, path in enumerate(paths)]
    assert partition(save("t.csv", "\n".join(["Path,label", *lines]).encode())) == "001122"


@pytest.mark.parametrize("layout", ["{}/{}", "train/{}/{}", "{}/train/{}"])
def test_patients_folders_inside_classes_are_groups(save, tmp_path, layout):
    places = [("a", "patient1"), ("a", "patient1/left"), ("a", "other"), ("b", "patient1")]
    for number, place in enumerate([*places, ("b", "patient2"), ("b", "patient2")]):
        save(f"patient9/{layout.format(*place)}/{number}.png")
    for name in "ab" * ("train" in layout):
        save(f"patient9/{layout.replace('train', 'test').format(name, 'patient3')}/0.png")
    assert partition(tmp_path / "patient9") == "011122"


def test_classes_that_are_people_are_no_groups(save, tmp_path):
    for number in range(4):
        save(f"faces/subject{number % 2}/{number}.png")
    assert partition(tmp_path / "faces") is None
    lines = [f"subject{n % 2}/{n}.png,{n % 2 + 7},{'test' if n > 1 else 'train'}" for n in range(4)]
    save("faces/metadata.csv", "\n".join(["path,person_id,split", *lines]).encode())
    with pytest.warns(UserWarning, match="Took the splits"):
        assert partition(tmp_path / "faces") is None


@pytest.mark.parametrize(
    ("column", "cells", "count"),
    [
        ("slide", "s7 s7 s7 s7 s7 s7", 1),
        ("lesion_id", "L4 L9 L2 L8 L7 L5", 6),
        ("case_id", "1 2 3 4 5 6", 0),
        ("sample_id", "x1 x2 x3 x4 x5 x6", 0),
    ],
)
@pytest.mark.filterwarnings("ignore:.*are not used")
def test_a_test_file_keeps_groups_that_no_split_could_use(table, column, cells, count):
    path = table({"label": LABELS, column: cells})
    groups = data.load_test(path, (8, 8, 1)).groups
    assert (0 if groups is None else len({*groups})) == count
    assert partition(path) is None


def test_an_unreadable_array_of_groups_is_named(tmp_path, noise):
    patients = np.array(["a", "b"], object)
    np.savez(tmp_path / "a.npz", images=noise(2, 8, 8, 1), labels=[0, 1], patient_id=patients)
    with pytest.raises(ValueError, match=r"array 'patient_id'.*dtype object"):
        data.load(tmp_path / "a.npz")


def test_the_objects_of_one_image_are_no_groups(save, pictures):
    text = b"path,x,y,track_id,video\nb.png,1,1,1,v1\nb.png,5,5,2,v1\nc.png,2,2,1,v1\n007,3,3,3,v2"
    with pytest.warns(UserWarning, match="columns 'track_id' are not used"):
        assert data.load_objects(save("t.csv", text)).train.groups.tolist() == ["v1", "v1", "v2"]


def test_arrays_name_groups_as_columns_do(tmp_path, noise):
    path = tmp_path / "scans.npz"
    arrays = {"images": noise(6, 8, 8, 1), "labels": [0, 1] * 3, "lesion_id": [2, 2, 3, 4, 5, 5]}
    np.savez(path, **arrays, patient_id=[7, 7, 8, 8, 8, 8])
    assert partition(path) == "001111"
    test = {"x_test": noise(2, 8, 8, 1), "y_test": [0, 1], "test_patient": [9, 8]}
    np.savez(path, **arrays, patient_id=[7, 7, 8, 8, 8, 8], **test)
    with pytest.raises(ValueError, match="groups '8' among both"):
        data.load(path)


def test_a_test_array_of_one_slide_is_still_a_group(tmp_path, noise):
    train = {"x_train": noise(4, 8, 8, 1), "y_train": [0, 1] * 2, "slide_train": [2, 2, 3, 3]}
    test = {"x_test": noise(2, 8, 8, 1), "y_test": [0, 1], "slide_test": [3, 3]}
    np.savez(tmp_path / "a.npz", **train, **test)
    with pytest.raises(ValueError, match="groups '3' among both"):
        data.load(tmp_path / "a.npz")
