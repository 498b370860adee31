"""What `deepconv train` starts from when there is no --init: a pretrained net, or nothing."""

import argparse
import warnings
from pathlib import Path
from typing import NamedTuple

import deepconv as dc
from deepconv import files
from deepconv.cli import facts

NONE = "none"
"""The value of --init for random weights."""
RECORD = "start.json"
_SECONDS_FOR_THE_HUB = 10
_FIELDS_OF_A_NEW_NET = ("net", "preprocess", "init", "optimizer", "task", "teacher")


class Choice(NamedTuple):
    """What was chosen.

    Attributes:
        init: As --init would give it.
        reason: Why.
        note: What the summary and the report say, if the pretrained net could not be had.
    """

    init: str
    reason: str = ""
    note: str = ""

    def keep(self, out: Path) -> None:
        """Records the choice for a run that is about to begin in `out`."""
        if dc.training.runs.folders.holds_run(out):
            return
        if self.init != NONE or self.note:
            files.write_json(out / RECORD, self._asdict())
        else:
            (out / RECORD).unlink(missing_ok=True)


def is_foreign(path: Path) -> bool:
    """Whether there is a file at `path` that `Choice.keep` did not write."""
    try:
        return path.exists() and not Choice(**files.read_json(path))
    except ValueError, TypeError, OSError:
        return True


def is_left_open(options: argparse.Namespace) -> bool:
    """Whether no flag names a start, or describes a net that is trained from nothing."""
    from deepconv import overrides

    names = [*map(overrides.name_of, options.set)]
    fields = {name.partition(".")[0] for name in names}
    distortions = map(overrides.name_of, overrides.split(",".join(options.distort or [])))
    crops = "crop" in distortions or "distort.crop" in names
    describes = options.net or options.preprocess or crops
    return not (options.init or describes or fields.intersection(_FIELDS_OF_A_NEW_NET))


def choose(out: Path, train: "dc.data.Dataset") -> tuple[Choice, "dc.Model | dc.Committee | None"]:
    """The earlier choice of the run in `out`, or else what suits `train`; and that net, loaded."""
    from deepconv.training.distributed import messages
    from deepconv.training.presets import starts

    weights, reason = starts.default_weights(train)
    fresh = Choice(weights.name if weights else NONE, reason)
    earlier = messages.gather(_earlier(out, fresh))[0]
    _announce(choice := Choice(*earlier) if earlier else fresh)
    if earlier or weights is None:
        return choice, None if choice.init == NONE else dc.load(choice.init)
    model, failure = None, ""
    try:
        model = _fetched(weights)
    except OSError as error:
        failure = _failure(weights, error)
    if note := next(filter(None, messages.gather(failure)), ""):
        warnings.warn(note, stacklevel=1)
        return Choice(NONE, f"{weights.name} could not be downloaded", note), None
    return choice, model


def _earlier(out: Path, fresh: Choice) -> Choice | None:
    if not dc.training.runs.folders.holds_run(out):
        return None
    if (out / RECORD).exists() and not is_foreign(out / RECORD):
        return Choice(**files.read_json(out / RECORD))
    return fresh if fresh.init == NONE else Choice(NONE, f"the run in {out} began so")


def _announce(choice: Choice) -> None:
    import jax

    if choice.init == NONE:
        start, other = "random weights", "--init=hf:NAME starts from a pretrained net"
    else:
        start, other = f"the pretrained {choice.init}", f"--init={NONE} trains from nothing"
    if jax.process_index() == 0:
        facts.show({"Start": f"{start}, since {choice.reason}. {other}"})


def _fetched(weights: "dc.training.presets.starts.Weights") -> "dc.Model | dc.Committee":
    from deepconv.interchange.timm import sources

    if sources.needs_download(source := Path(weights.name)):
        size = f"{weights.megabytes} MB, once, from the Hugging Face hub"
        facts.show({"Download": f"{size}; the licence is {weights.licence}"})
        sources.check_hub(source, seconds=_SECONDS_FOR_THE_HUB)
    return dc.load(source)


def _failure(weights: "dc.training.presets.starts.Weights", error: OSError) -> str:
    from deepconv.interchange.timm import sources

    cause = str(error.__cause__ or error).strip().partition("\n")[0]
    return (
        f"{weights.name} could not be downloaded ({cause}), so this model is trained from nothing,"
        " and will probably make more errors. To start from that net, bring"
        f" {sources.what_to_bring(Path(weights.name))}, and train with --init=FOLDER and a new"
        " --out"
    )
