"""How `deepconv train` ends: it calibrates the model, scores it and writes its report."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import deepconv as dc
from deepconv import files
from deepconv.cli import facts, reports


def conclude(
    model: "dc.model.Predictor",
    splits: "dc.data.Splits",
    ancestors: "dc.data.Seen | None",
    out: Path,
    outcome: "dc.training.CrossValidation | dc.training.Transfer | None",
    notes: Sequence[str] = (),
) -> None:
    """Prints the errors. The report is on the last set that is scored. Both repeat `notes`."""
    import jax

    key, seen = jax.random.key(0), dc.data.Seen(splits.train, ancestors)
    if isinstance(model, dc.Committee):
        _join_metrics(model, out)
    folds, sections = _out_of_fold(outcome)
    if isinstance(outcome, dc.training.Transfer):
        print(f"Fine-tuning: {outcome.fine_tuning}")
    if folds:
        (data, result), known = folds, ancestors or dc.data.seen.NOTHING
        name = "Out-of-fold" if len(data) == len(sections["out_of_fold"][0]) else "Held-out"
        print(f"{name} error: {result.summary()}", flush=True)
        held_out = [data]
    else:
        # A user's own validation set may hold training images, which would look too easy.
        unseen = [(each, ~seen.covers(each)) for each in [splits.validation] if each]
        held_out = [each.take(new) for each, new in unseen if new.any()]
    obstacle = dc.model.calibration.obstacle(model, held_out)
    if not (folds or obstacle):
        model = dc.calibrate(model, held_out[0], key=key)
        model.save(out, overwrite=True)
    seen.save(out)
    scored = {"Validation": splits.validation, "Test": splits.test}
    parts = {name: data for name, data in scored.items() if data}
    for name, data in (parts or ({} if folds else {"Training": splits.train})).items():
        result, known = dc.evaluate(model, data, key=key), seen
        print(f"{name} error: {result.summary()}", flush=True)
        if data is not splits.train:
            reports.print_unseen(reports.overlap(result.of(data, seen)))
    if model.trained_for.kind == "classify":
        done = f"calibrated on {sum(map(len, held_out)):,} held-out images"
        print(f"Confidences: {f'not calibrated, since {obstacle}' if obstacle else done}")
    if isinstance(outcome, dc.training.CrossValidation) and model.trained_for.scans and not parts:
        model, data = outcome.folds[0]  # the overlays must come from a net that has not seen them
        name, result = "First fold's", dc.evaluate(model, data, key=key)
    title, path = f"{out.resolve().name}: {name.lower()} set", out / reports.REPORT
    sections["notes"] = notes
    reports.write_own(path, model, data, evaluation=result, train=known, title=title, **sections)
    for note in notes:
        print(f"Note: {facts.printable(note)}")
    print(f"Model: {out}\nReport: {path}")


def _out_of_fold(
    outcome: "dc.training.CrossValidation | dc.training.Transfer | None",
) -> tuple[tuple["dc.data.Dataset", Any] | None, dict[str, Any]]:
    """The held-out images that speak for the model, with their result; and the report's parts."""
    if isinstance(outcome, dc.training.Transfer):
        parts = {"out_of_fold": outcome.out_of_fold, "learning_curve": outcome.learning_curve}
        return outcome.held_out, parts
    scored = (outcome.held_out, outcome.result) if outcome else None
    return scored, {"out_of_fold": scored}


def _join_metrics(committee: "dc.model.Predictor", out: Path) -> None:
    lines = [
        json.dumps({"member": number, **epoch}) + "\n"
        for number, member in enumerate(committee.members)
        for epoch in member.history
    ]
    files.write_bytes(out / dc.training.runs.folders.METRICS, "".join(lines).encode())
