"""One folder never holds the work of two runs."""

import subprocess
import sys

import pytest

from deepconv.training.runs import run

HOLD = """
import pathlib, sys
from deepconv.training.runs import folders
with folders.locked(pathlib.Path(sys.argv[1])):
    print("held", flush=True)
    input()
"""


def test_a_live_process_keeps_others_out_and_a_killed_one_does_not(fit, fit_committee, tmp_path):
    command, pipe = [sys.executable, "-c", HOLD, tmp_path], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as other:
        assert other.stdout.readline() == "held\n"
        with pytest.raises(FileExistsError, match="another process is training"):
            fit(workdir=tmp_path)
        with pytest.raises(FileExistsError, match="another process is training"):
            fit_committee(2, workdir=tmp_path)
        other.kill()
    assert len(fit(workdir=tmp_path).history) == 4


@pytest.mark.parametrize("first", ["net", "committee"])
def test_a_net_and_a_committee_refuse_each_others_begun_work(
    fit, fit_committee, tmp_path, monkeypatch, first
):
    calls = [lambda: fit(workdir=tmp_path), lambda: fit_committee(2, workdir=tmp_path)]
    begun, other = calls if first == "net" else reversed(calls)
    record = run.Run.record

    def interrupted(self, metrics):
        with pytest.raises(FileExistsError, match="another process is training"):
            other()
        record(self, metrics)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(run.Run, "record", interrupted)
        begun()
    with pytest.raises(FileExistsError, match="choose another folder"):
        other()


def test_a_refused_call_leaves_no_folder(fit_committee, recipe, tmp_path):
    with pytest.raises(ValueError, match="end the network with 4N"):
        fit_committee(2, recipe.replace(net="10N"), workdir=tmp_path / "a" / "b")
    assert not list(tmp_path.iterdir())
