import itertools
import json

import pytest

from benchmarks import __main__ as command
from benchmarks import cases, contest, page, report
from benchmarks.job import Variant, repeating
from benchmarks.pool import Pool, end


def record(side, *rates, **facts):
    timing = {"rate": sorted(rates)[len(rates) // 2], "rates": rates} if rates else {}
    costs = {"compile_seconds": 1.0, "cached": False, "peak_megabytes": 300}
    return {"side": side, "variant": "float32", "precision": "float32"} | timing | costs | facts


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Runs the command on invented measurements, and returns the names of the cases it measured."""

    def run(*flags, ours=200, out="cpu.json", **facts):
        measured = []

        def measure(pool, case, sides, prepare):
            measured.append(case.name)
            theirs = 800 if case.name == "train/max" else 25
            return [record("deepconv", ours), record("torch", theirs), record("flax", **facts)]

        monkeypatch.setattr(contest, "measure", measure)
        assert command.main(["--device=cpu", f"--out={tmp_path / out}", *flags]) == 0
        return set(measured) - {cases.PRODUCT}

    return run


def test_the_page_is_up_to_date():
    text = page.PAGE.read_text("utf-8")
    assert page.refreshed(text, page.RESULTS) == text, "run python -m benchmarks.page"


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


def test_preparing_writes_nothing(run, tmp_path):
    assert run("--cases=train/mnist", "--prepare") == {"train/mnist"}
    assert not list(tmp_path.iterdir())


def test_the_page_shows_means_losses_failures_and_the_gain(run, tmp_path):
    blank = page.refreshed(page.PAGE.read_text("utf-8"), tmp_path)
    assert blank.count("This is unmeasured.") == 4  # CPU, GPU, the record and the gain
    run("--cases=train/m*", failed="no memory")
    text = page.refreshed(blank, tmp_path)
    assert "1.41x (lowest 0.25x of 2)" in text
    assert "A peer wins in: `train/max` (PyTorch, by 4.00x)." in text
    assert "`train/max`: plain Flax, float32: failed." in text
    assert text.count("This is unmeasured.") == 3
    run("--cases=train/mnist", "--device=gpu", out="gpu.json", ours=10_000)
    assert "| train/mnist | 50x" in page.refreshed(text, tmp_path)


def test_a_lucky_trial_does_not_beat_a_finalist():
    case = {"contenders": [record("torch", 90), record("torch", 70, 80, 100)]}
    assert report.best(case, "torch")["rate"] == 80


@pytest.mark.parametrize("flag", ["--cases=trian/*", "--peers=keras", "--jobs=0", "--device=gpu"])
def test_bad_flags_are_refused(run, flag):
    run("--cases=train/mnist")
    with pytest.raises(SystemExit, match="2"):
        run(flag)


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
