import dataclasses
import itertools
import json
import os
import subprocess
import sys
import types

import pytest

from benchmarks import RESULTS, ROOT, cases
from benchmarks import __main__ as command
from benchmarks.report import records, tables
from benchmarks.runner import pool as pools
from benchmarks.runner import scenario, startup, throughput
from benchmarks.runner.pool import KINDS, Pool, end
from benchmarks.sides.job import Variant, repeating
from deepconv.backend.cpu.codegen import processor
from publishing import markdown, speed_page


def record(side, *rates, **facts):
    timing = {"rate": sorted(rates)[len(rates) // 2], "rates": rates} if rates else {}
    costs = {"compile_seconds": 1.0, "cached": False, "peak_megabytes": 300}
    return {"side": side, "variant": "float32", "precision": "float32"} | timing | costs | facts


@pytest.fixture(autouse=True)
def with_bfloat16(monkeypatch):
    """Says whether the processor multiplies bfloat16. At first it does."""
    real = processor.host()

    def say(multiplies):
        stand_in = dataclasses.replace(real, multiplies_bfloat16=multiplies)
        monkeypatch.setattr(pools, "processor", types.SimpleNamespace(host=lambda: stand_in))

    say(True)
    return say


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Runs the command on invented measurements, and returns the names of the cases it measured."""

    def run(*flags, ours=200, out="cpu.json", **facts):
        measured = []

        def measure(pool, case, sides):
            measured.append(case.name)
            theirs = 800 if case.name == "train/max" else 25
            found = [record("deepconv", ours), record("torch", theirs, peak_megabytes=theirs * 8)]
            found += [record("baseline", 100)] * ("baseline" in sides)
            return [*found, record("default", ours / 10), record("onnxruntime", **facts)]

        monkeypatch.setattr(throughput, "measure", measure)
        assert command.main(["--device=cpu", f"--out={tmp_path / out}", *flags]) == 0
        return set(measured) - {cases.PRODUCT}

    return run


@pytest.fixture
def checkout(tmp_path):
    """Another version, whose worker tells which side it was asked to be."""
    worker = """
import json
side = json.loads(input())["variant"]["side"]
print(json.dumps({"began": 0, "ended": 0, "asked": side}))
"""
    sources = {"deepconv/__init__.py": '__version__ = "0.0.7"', "benchmarks/worker.py": worker}
    for name, text in (sources | {"benchmarks/__init__.py": ""}).items():
        (path := tmp_path / "elsewhere" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return tmp_path / "elsewhere"


def case_named(name):
    return next(case for case in cases.catalogue("cpu", 0) if case.name == name)


def page_from(folder):
    return markdown.spliced((ROOT / speed_page.PAGE).read_text("utf-8"), speed_page.blocks(folder))


def test_the_page_is_up_to_date():
    text = (ROOT / speed_page.PAGE).read_text("utf-8")
    assert page_from(RESULTS) == text, "run python -m publishing.pages"


@pytest.mark.parametrize("kind", KINDS)
def test_the_tables_beside_each_file_are_up_to_date(kind):
    store = records.Store(RESULTS / f"{kind}.json", kind)
    assert tables.everything(store) == (RESULTS / f"{kind}.md").read_text("utf-8")


def test_scenarios_run_only_when_named_and_a_lost_one_is_shown(run, tmp_path, monkeypatch):
    asked = []

    def measure(pool, case):
        asked.append(case.name)
        return [{"side": "deepconv", "variant": "float32", "seconds": 2.0, "speedup": 0.8}]

    monkeypatch.setattr(scenario, "measure", measure)
    monkeypatch.setattr(startup, "measure", lambda pool: [])
    run("--cases=scanning/speed")
    run("--cases=scanning/speed")
    assert "A peer wins in: `scanning/speed` for float32 (by 1.25x)." in page_from(tmp_path)
    assert len(run()) == len(cases.catalogue("cpu", 0)) - 2  # less the product and start-up
    assert asked == ["scanning/speed"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--set=size=32", "would replace the stored figures"),
        ("--list --set=sise=32", "no chosen case has the option 'sise'"),
        ("--list --set=size=0", "positive whole number"),
        ("--list --device=gpu", "no case matches"),
    ],
)
def test_a_scenarios_bad_options_are_refused(flags, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        command.main(["--device=cpu", "--cases=scanning/speed", *flags.split()])
    assert message in capsys.readouterr().err


def test_a_run_resumes_and_merges(run, tmp_path):
    assert run("--cases=train/mnist") == {"train/mnist"}
    assert run("--cases=train/m*") == {"train/max"}
    assert run("--cases=train/max", "--again") == {"train/max"}
    saved = json.loads((tmp_path / "cpu.json").read_text())["cases"]
    assert list(saved) == [cases.PRODUCT, "train/max", "train/mnist"]
    assert (tmp_path / "cpu.png").read_bytes().startswith(b"\x89PNG")


def test_an_unfinished_case_is_run_again_and_replaces_nothing(run, tmp_path):
    run("--cases=train/mnist", unfinished=True)
    assert run("--cases=train/mnist") == {"train/mnist"}
    before = (tmp_path / "cpu.json").read_text()
    run("--cases=train/mnist", "--again", ours=1, unfinished=True)
    assert (tmp_path / "cpu.json").read_text() == before


def test_a_disturbed_case_is_marked_and_run_again(run, tmp_path):
    run("--cases=train/mnist", rate=5, rates=[5], disturbed=True)
    assert "not to be trusted" in (tmp_path / "cpu.md").read_text()
    assert run("--cases=train/mnist") == {"train/mnist"}


def test_the_page_shows_means_losses_failures_and_the_gain(run, tmp_path):
    blank = page_from(tmp_path)
    assert blank.count("This is unmeasured.") == len(KINDS) + 2  # the record and the gain
    run("--cases=train/m*", failed="no memory")
    text = page_from(tmp_path)
    assert "1.41x (lowest 0.25x of 2: `max`)" in text
    assert "the default recipe | 0.14x (lowest 0.03x of 2: `max`)" in text
    assert "A peer wins in: `train/max` (PyTorch, by 4.00x), " in text
    assert "`train/mnist` with the default recipe (PyTorch, by 1.25x)." in text
    assert "Peak memory is at most 1.50x PyTorch's" in text
    assert "`train/max`: onnxruntime, float32: failed." in text
    assert text.count("This is unmeasured.") == len(KINDS) + 1
    run("--cases=train/mnist", "--device=gpu", out="gpu.json", ours=10_000)
    assert "| train/mnist | 50x" in page_from(tmp_path)


def test_a_run_held_to_avx2_has_its_own_file_and_section(run, tmp_path):
    run("--cases=train/mnist", "--avx2", out="cpu-avx2.json")
    text = page_from(tmp_path)
    assert text.index("unmeasured") < text.index("<!-- cpu-avx2") < text.index("was held to AVX2")
    with pytest.raises(SystemExit, match="2"):
        run("--cases=train/mnist", out="cpu-avx2.json")


def test_a_cpu_without_bfloat16_has_its_own_file_and_times_no_emulation(run, with_bfloat16):
    def precisions():
        found = throughput.variants(Pool("cpu", 1, 600), case_named("train/max"), ["torch"])
        return {variant.precision for variant in found}

    run("--cases=train/mnist")
    assert precisions() == {"float32", "bfloat16"}
    with_bfloat16(False)
    assert precisions() == {"float32"}
    assert run("--cases=train/mnist", out="cpu-float32.json") == {"train/mnist"}
    with pytest.raises(SystemExit, match="2"):
        run("--cases=train/mnist")


def test_avx2_holds_every_side_to_float32_and_keeps_other_flags(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--other --xla_cpu_max_isa=AVX512")
    pool = Pool("cpu", 1, 600, held=True)
    assert pool.environment["XLA_FLAGS"].startswith("--other --xla_cpu_max_isa=AVX2 ")
    assert os.environ["XLA_FLAGS"].endswith("AVX512")
    sides = tables.SIDES.keys() - {"onnxruntime"}
    found = throughput.variants(pool, case_named("train/max"), [*tables.SIDES])
    assert {(v.side, v.precision) for v in found} == {(side, "float32") for side in sides}
    assert not throughput.variants(pool, case_named("predict-224/resnet18"), ["onnxruntime"])


@pytest.mark.parametrize(("group", "more"), [("fine-tune", []), ("predict-224", ["onnxruntime"])])
def test_timms_nets_run_in_float32_with_onnxruntime_beside_prediction(group, more):
    case = case_named(f"{group}/convnext_atto")
    found = throughput.variants(Pool("cpu", 1, 600), case, [*tables.SIDES])
    assert {variant.side for variant in found} == {"deepconv", "torch", *more}
    assert {variant.precision for variant in found} == {"float32"}


def test_a_product_held_to_avx2_avoids_the_library_that_ignores_the_limit():
    script = "import jax; x = jax.numpy.ones((768, 768)); "
    script += "print(jax.jit(lambda x: x @ x).lower(x).compile().as_text())"
    environment = Pool("cpu", 1, 600, held=True).environment
    program = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert " dot(" in program
    assert "ynn" not in program


@pytest.mark.parametrize(
    ("name", "sides"),
    [
        ("train/max", {"default", "experiment", "baseline"}),
        ("train/random-0-0", {"default", "baseline"}),
        ("named/lenet5", set()),
    ],
)
def test_recipes_and_the_baseline_enter_only_the_main_training_cases(name, sides):
    found = throughput.variants(Pool("cpu", 1, 600), case_named(name), [*tables.SIDES])
    assert {variant.side for variant in found} == {"deepconv", "torch", *sides}


@pytest.mark.parametrize("joint", ["=", " "])
def test_the_baseline_goes_by_its_version_and_never_by_its_path(run, tmp_path, checkout, joint):
    run("--cases=train/mnist", *f"--baseline{joint}{checkout}".split())
    table = (tmp_path / "cpu.md").read_text()
    assert "Against version 0.0.7" in table
    assert "2.00x (`mnist`)" in table
    assert checkout.name not in table + (tmp_path / "cpu.json").read_text()


def test_the_baseline_runs_from_its_own_checkout(checkout):
    pool = Pool("cpu", 1, 600, baseline=checkout)
    end([worker := pool.build(case_named("train/mnist"), Variant("baseline", "float32"))])
    assert (worker.variant.side, worker.facts["asked"]) == ("baseline", "deepconv")


def test_each_cold_start_has_byte_code_and_an_empty_cache(monkeypatch, checkout):
    script = """
import importlib.util, os
assert os.path.exists(importlib.util.find_spec("deepconv").cached)
os.chdir(os.environ["JAX_COMPILATION_CACHE_DIR"])
assert os.listdir() == {}
open("kernel", "w")
"""
    steps = {"cold": ["-c", script.format([])], "repeated": ["-c", script.format(["kernel"])]}
    monkeypatch.setattr(startup, "FIRST_STEPS", steps)
    monkeypatch.setattr(startup, "COMMANDS", {})
    found = startup.measure(Pool("cpu", 1, 600, baseline=checkout))
    assert [len(record["times"]) for record in found] == [startup.ROUNDS] * 4


def test_a_lucky_trial_does_not_beat_a_finalist():
    case = {"contenders": [record("torch", 90), record("torch", 70, 80, 100)]}
    assert records.best(case, "torch")["rate"] == 80


@pytest.mark.parametrize(
    "flag", ["--cases=trian/*", "--peers=keras", "--jobs=0", "--device=gpu", "--baseline=docs"]
)
def test_bad_flags_are_refused(run, flag):
    run("--cases=train/mnist")
    with pytest.raises(SystemExit, match="2"):
        run(flag)


@pytest.mark.parametrize(
    ("speeds", "turns"), [([100, 110, 90], 5), ([100, 50], 15), ([60, 60, 60, 85, 85, 85], 15)]
)
def test_every_side_takes_more_turns_if_the_speed_of_one_swings(speeds, turns):
    def worker(side, rates):
        made = types.SimpleNamespace(rates=[100], others=[], alive=True, turn_seconds=0.2)
        made.variant = Variant(side, "float32")
        made.turn = lambda *_: made.rates.append(next(rates))
        return made

    sides = [worker("deepconv", itertools.repeat(200)), worker("torch", itertools.cycle(speeds))]
    throughput._final_rounds(Pool("cpu", 1, 600), sides)
    assert [len(side.rates) for side in sides] == [turns, turns]


def test_a_real_worker_takes_turns_and_a_failing_one_is_recorded():
    pool, case = Pool("cpu", 1, 600), cases.Case("tiny", "product", batch=8)
    good, bad = pool.build(case, Variant("deepconv", "float32")), pool.build(case, Variant("x", ""))
    good.turn(0.01, pool.deadline)
    end([good])
    assert len(good.rates) == 1
    assert good.facts["peak_megabytes"] > 10
    assert "KeyError" in bad.facts["failed"]
    assert not bad.alive


def test_a_build_past_the_deadline_is_unfinished():
    worker = Pool("cpu", 1, 0.01).build(
        cases.catalogue("cpu", 0)[0], Variant("deepconv", "float32")
    )
    assert worker.facts == {"unfinished": True}


def test_a_job_is_warm_before_it_is_timed_and_waits_for_its_last_result():
    calls, waited = itertools.count(1), []
    repeating(1, lambda: next(calls), waited.append).run(3)
    assert waited == [1, 4]
