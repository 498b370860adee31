"""Scenarios run here at tiny sizes, to show that they work. Nothing checks a time."""

import json
import pkgutil
from inspect import signature

import numpy as np
import pytest

import deepconv as dc
from benchmarks import __main__ as command
from benchmarks import cases
from benchmarks.runner import timing
from benchmarks.scenarios import airbench, image_files

SCENARIOS = {case.name: case for case in cases.scenarios("cpu")}
NET = "1x9x9-4C2-MP2-4C3-MP2-5N-2N"


def function_of(case):
    return pkgutil.resolve_name(f"benchmarks.scenarios.{case.work}")


def test_a_fresh_process_does_not_report_its_parents_peak():
    assert timing.in_fresh_process(timing.megabytes) < timing.megabytes("VmRSS")


def test_the_speedup_is_over_the_fastest_peer():
    ours, *peers = (timing.record("a", "", times) for times in ([1, 2, 9], [8], [3, 5, 7]))
    assert timing.compared(ours, *peers) == [ours | {"speedup": 2.5}, *peers]


@pytest.mark.parametrize("case", SCENARIOS.values(), ids=SCENARIOS)
def test_a_scenarios_options_are_its_functions_arguments(case, tmp_path):
    assert signature(function_of(case)).bind(tmp_path, **case.options)


def test_results_are_written_with_their_setting_and_a_failure_replaces_nothing(tmp_path, capsys):
    out = tmp_path / "new" / "a.json"
    flags = ["--device=cpu", "--cases=copies/mnist", f"--out={out}", "--set=images=2"]
    assert command.main([*flags, "--set=data=mnist_sample"]) == 0
    (written,) = json.loads(before := out.read_text())["cases"].values()
    assert written["run"]["command"].startswith("python -m benchmarks --device=cpu --cases=copies/")
    assert {"deepconv", "jax", "pillow"} < written["run"]["versions"].keys()
    assert written["options"] == {"data": "mnist_sample", "images": 2}
    assert written["contenders"][0]["images"] == len(dc.data.load("mnist_sample")[0])
    assert "Taken for copies" in out.with_suffix(".md").read_text()
    assert command.main([*flags, f"--set=data={tmp_path / 'absent'}"]) == 1
    assert "absent" in capsys.readouterr().err
    assert out.read_text() == before


def test_each_method_is_timed_beside_the_plain_step(tmp_path):
    plain, *others = function_of(SCENARIOS["methods/cost"])(tmp_path, "1x2x2-3N-2N", 4, 2)
    assert (plain["variant"], plain["percent_of_a_step"]) == ("plain", 100)
    assert [len(each["times"]) for each in others] == [2] * 4


def test_a_useless_airbench_log_is_refused_before_the_timed_runs(tmp_path):
    (tmp_path / "log").write_text("CUDA out of memory")
    with pytest.raises(ValueError, match="holds no timed run"):
        next(airbench.cifar10_to_94(tmp_path, "absent", 1, str(tmp_path / "log")))


@pytest.fixture(scope="module")
def colour_files(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("colour"), np.random.default_rng(0)
    for split in ("train", "test"):
        images = rng.integers(256, size=(20, 32, 32, 3), dtype=np.uint8)
        image_files.write(folder / split, dc.data.Dataset(images, np.arange(20) % 2, ("a", "b")))
    return str(folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "figure"),
    [
        ("scanning/speed", {"net": NET, "size": 32}, "speedup"),
        ("scanning/memory", {"net": NET, "size": 32}, "peak_megabytes"),
        ("own-images/start", {"rounds": 1}, "seconds"),
        ("copies/speed", {}, "cpu_seconds"),
        ("alexnet/stream", {"images": 4, "batch": 2, "steps": 1}, "waited_share"),
        ("characters/memory", {"writers": 1, "steps": 1}, "steps"),
    ],
)
def test_a_scenario_gives_its_figure(name, options, figure, colour_files, tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    monkeypatch.setattr(dc, "use_compilation_cache", lambda: None)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "cache"))
    case = SCENARIOS[name]
    options = case.options | options | ({"data": colour_files} if "data" in case.options else {})
    records = json.loads(json.dumps([*function_of(case)(tmp_path, **options)]))
    assert min(record[figure] for record in records if figure in record) > 0
    in_float32 = [record for record in records if record["variant"].startswith("float32")]
    assert all(record.get("difference", 0) < 1e-5 for record in in_float32)
