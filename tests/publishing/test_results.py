"""Publishing runs and planning the campaign, on a tiny table of the embedded digits."""

import dataclasses
from pathlib import Path

import pytest

import deepconv as dc
from experiments.harness import Experiment, Row, collection, main, records, talks
from publishing import campaign, markdown, pages, plan, publish
from publishing import results_page as page

ROOT = Path(__file__).parents[2]
BLOCKS = {
    "README.md": ["headlines"],
    "docs/results.md": ["results"],
    "docs/speed.md": ["cpu", "cpu-float32", "cpu-avx2", "gpu", "airbench", "gain"],
}
RECIPE = dc.Recipe("4C5s3-RELU-SP2-10N", optimizer=dc.Adam(0.02), epochs=2, precision="float32")
TINY = Experiment(
    "tiny",
    "Tiny",
    data="mnist_sample",
    rows=[
        Row("single/net", 9.0, RECIPE, RECIPE, reconstructed="all of it", curve=True),
        Row("single/drawn", 9.0, RECIPE, test_pooling=("stochastic", 2)),
        Row("committee/2", 8.0, [RECIPE] * 2, figures=("committee",)),
    ],
    headline="single/net",
)


@pytest.fixture(scope="module", autouse=True)
def _no_cache_in_the_home_folder():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dc, "use_compilation_cache", lambda: None)
        yield


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("finished")
    main(TINY, [f"--workdir={workdir}", "--rows=single", "--seeds=2"])
    main(TINY, [f"--workdir={workdir}", "--rows=committee"])
    return workdir


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """An empty project whose one experiment is `TINY`."""
    monkeypatch.setattr(collection, "every_experiment", lambda: {"tiny": TINY})
    monkeypatch.setattr(talks, "TABLES", [talks.TalkTable("tiny", "single/*,committee/2", "Tiny")])
    (tmp_path / "checkout/docs").mkdir(parents=True)
    for path, blocks in BLOCKS.items():
        marks = [f"{markdown.START.format(name)}\n{markdown.END}\n" for name in blocks]
        (tmp_path / "checkout" / path).write_text("".join(marks))
    return tmp_path / "checkout"


def on_the_whole_set(workdir, **changes):
    found = [record | changes for record in records.read(workdir / "results.json")]
    for record in found:
        record["data"] |= {"comparable": True, "official": True}
    return found


def test_publishing_merges_rows_and_the_plan_skips_them(finished, checkout):
    def missing():
        wanted = [plan.Batch("tiny", "committee"), plan.Batch("tiny", "*", seeds=2)]
        return [(batch.rows, batch.seeds) for batch in plan.missing(wanted, checkout)]

    everything = [("committee/2", 1), ("single/net,single/drawn", 2), ("committee/2", 2)]
    assert missing() == everything
    publish.merge(finished, checkout)
    assert collection.committed(TINY, checkout) == records.read(finished / "results.json")
    assert (checkout / "docs/figures/tiny/committee-2-committee.png").exists()
    assert missing() == everything  # they were measured on a sample
    records.merge(checkout / "results/tiny.json", on_the_whole_set(finished))
    assert missing() == [("committee/2", 2)]
    assert [r["published_error"] for r in collection.committed(TINY, checkout)] == [9, 9, 8]


def test_a_changed_row_is_not_shown_and_is_planned_again(finished, checkout, monkeypatch):
    monkeypatch.setattr(plan, "_MAIN", [])
    stale = on_the_whole_set(finished, recipes="other", platform="gpu")[:1]
    records.merge(checkout / "results/tiny.json", stale)
    assert not collection.committed(TINY, checkout)
    assert plan.main(checkout) == [plan.Batch("tiny", "single/net", "fast", 2)]
    publish.merge(finished, checkout)
    assert collection.stored(TINY, checkout) == records.read(finished / "results.json")


def test_the_campaign_adds_seeds_to_those_in_results(finished, checkout, tmp_path, monkeypatch):
    def run_here(self, name, module, *flags):
        main(TINY, list(flags))

    monkeypatch.setattr(campaign.Campaign, "run", run_here)
    publish.merge(finished, checkout)
    batch = plan.Batch("tiny", "single/net", seeds=3)
    campaign.Campaign(checkout, tmp_path / "fresh").run_rows(batch, shared=False)
    assert [r["seeds"] for r in collection.committed(TINY, checkout)] == [3, 2, 1]
    assert len(list((tmp_path / "fresh/tiny/nets").iterdir())) == 1
    assert "| 3     | 2 " in (checkout / page.PAGE).read_text()


def test_the_pages_show_what_is_reproduced_and_fold_what_is_not_run(finished, checkout):
    paper = on_the_whole_set(finished, budget="paper", test_error=9.0)[:1]
    records.merge(checkout / "results/tiny.json", paper)
    publish.draw(TINY, checkout)
    results, readme, _ = pages.refreshed(checkout).values()
    assert "| `single/net` | published | 9.00 " in readme
    assert results.index("figures/talks/tiny-single.png") < results.index("## Tiny")
    shown, folded = results.partition("### single")[2].split("</details>")[0].split("<details")
    assert ("single/net" in shown, "single/drawn" in shown) == (True, False)
    assert ("single/net" in folded, "single/drawn" in folded) == (False, True)


def test_the_readme_says_how_few_trainings_its_reproduced_rows_share(finished, checkout):
    paper = on_the_whole_set(finished, budget="paper", test_error=9.0, published_error=9.0)[:2]
    shared = dataclasses.replace(TINY.rows[1], paper=RECIPE)
    experiment = dataclasses.replace(TINY, rows=[TINY.rows[0], shared])
    tally = page._headlines([(experiment, paper)])
    assert "2, of which 2 reproduce" in tally
    assert "recipes trained is 1." in tally


def test_publishing_names_the_rows_that_have_changed(finished, tmp_path, monkeypatch, capsys):
    changed = dataclasses.replace(TINY, rows=[Row("single/net", 9.0, RECIPE.replace(epochs=3))])
    monkeypatch.setattr(collection, "every_experiment", lambda: {"tiny": changed})
    publish.merge(finished, tmp_path)
    assert "Left out tiny single/net" in capsys.readouterr().out
    assert not collection.committed(changed, tmp_path)


def test_splicing_changes_only_its_block_and_refuses_a_page_without_it():
    first, second = (markdown.START.format(name) for name in ("first", "second"))
    text = f"a {first} old {markdown.END} b {second} kept {markdown.END} c"
    assert markdown.spliced(text, {"first": "new"}) == text.replace(" old ", "\n\nnew\n\n")
    with pytest.raises(ValueError, match="lacks the lines <!-- third"):
        markdown.spliced(text, {"third": "new"})


def test_the_results_page_is_not_stale():
    for path, text in pages.refreshed(ROOT).items():
        assert path.read_text(encoding="utf-8") == text, "run python -m publishing.pages"


def test_the_campaign_names_real_rows_and_starts_with_the_published_recipe(tmp_path):
    batches = list(plan.missing(plan.main(tmp_path) + plan.more(), tmp_path))
    assert [batch.budget for batch in batches[:5]] == ["paper"] * 4 + ["fast"]
    assert sum(len(batch.rows.split(",")) for batch in batches[:4]) == 3 + 16
    assert len({table.file_name for table in talks.TABLES}) == len(talks.TABLES)
