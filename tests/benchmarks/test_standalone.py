import json
import sys

import pytest

from benchmarks import memory, record, standalone


def test_a_fresh_process_does_not_report_its_parents_peak():
    assert standalone.in_fresh_process(memory.peak_bytes) < memory.resident_bytes()


def test_results_are_written_with_their_setting(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "argv", ["loading.py", "--repeats=2"])
    standalone.publish("loading", {"ratio": 2}, tmp_path / "new" / "a.json", ["numpy"])
    written = json.loads((tmp_path / "new" / "a.json").read_text())
    assert written["command"] == "python -m benchmarks.loading --repeats=2"
    assert {"jax", "numpy"} < written["versions"].keys()
    assert written["ratio"] == 2


def test_a_useless_airbench_log_is_refused_before_the_timed_runs(monkeypatch, tmp_path, capsys):
    (tmp_path / "log").write_text("CUDA out of memory")
    monkeypatch.setattr(sys, "argv", ["record.py", f"--airbench_log={tmp_path / 'log'}"])
    with pytest.raises(SystemExit, match="2"):
        record.main()
    assert "holds no timed run" in capsys.readouterr().err
