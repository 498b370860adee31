import random
import sys

import pytest
from absl import flags

from deepconv import user_files


@pytest.fixture(autouse=True)
def _own_search_path(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])


def test_an_edit_counts_at_once_for_values_and_flags(tmp_path):
    path = tmp_path / "edited_file.py"
    for value in 1, 2, 3:
        path.write_text(f"from absl import flags\nflags.DEFINE_integer('edited', {value}, '')")
        user_files.import_file(path)
        assert flags.FLAGS["edited"].default == value


def test_a_file_imports_its_neighbours_and_replaces_no_module(tmp_path):
    (tmp_path / "neighbouring_file.py").write_text("SIZE = 3")
    (tmp_path / "random.py").write_text("from neighbouring_file import SIZE")
    assert user_files.import_file(tmp_path / "random.py").SIZE == 3
    assert sys.modules["random"] is random


@pytest.mark.parametrize(
    ("text", "message"), [("a = 1\nb = c", "line 2: NameError"), ("a =", "SyntaxError.*line 1")]
)
def test_a_failure_names_its_line(tmp_path, text, message):
    (path := tmp_path / "failing_file.py").write_text(text)
    with pytest.raises(ImportError, match=message):
        user_files.import_file(path)


def test_a_missing_file_is_named():
    with pytest.raises(FileNotFoundError, match=r"no file nothing\.py"):
        user_files.import_file("nothing.py")
