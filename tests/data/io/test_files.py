from pathlib import Path

import pytest

from deepconv.data.io.files import common_folder


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["/a/b/1.png"], "/a/b"),
        (["/a/cats/1.png", "/a/catsup/deep/2.png"], "/a"),
        (["/a/x/1.png", "/b/x/1.png"], "/"),
        (["/1.png", "/2.png"], "/"),
        ([], ""),
    ],
)
def test_the_common_folder_is_the_deepest_that_holds_every_file(paths, expected):
    assert common_folder(paths) == Path(expected)


def test_relative_paths_start_at_the_working_folder():
    assert common_folder(["1.png", Path("cats/2.png")]) == Path.cwd()
