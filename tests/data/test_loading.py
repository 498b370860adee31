import pytest

from deepconv import data


def test_a_folder_named_like_a_published_set_is_never_swapped_for_it(save, tmp_path, monkeypatch):
    save("svhn/a/1.png")
    save("svhn/b/1.png")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=r"Write '\./svhn'"):
        data.load("svhn")
    assert data.load("./svhn")[0].classes == ("a", "b")


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(FileNotFoundError, match="Similar names: cifar10"):
        data.load("cifar-10")
