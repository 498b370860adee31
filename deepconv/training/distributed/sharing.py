"""What the processes of a job must agree on before they train, and hand each other after."""

import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax

from deepconv import settings
from deepconv.model import Model, weights
from deepconv.training import step
from deepconv.training.distributed import messages
from deepconv.training.runs import checkpoints
from deepconv.training.runs.run import Run


def check_agreement(runs: Sequence[Run], finished: Mapping[Run, Model]) -> None:
    """Raises a ValueError in every process unless all have the same work and the same folders."""
    if jax.process_count() == 1:
        return
    work = {
        f"net {number}": run.identity | {"has a workdir": bool(run.member.workdir)}
        for number, run in enumerate(runs, 1)
    }
    first, *others = messages.gather(work)
    for rank, other in enumerate(others, 1):
        if changes := settings.differences(first, other):
            raise ValueError(
                f"process {rank} was given other work than process 0 ({changes}). Start all"
                " processes with the same command and data"
            )
    _check_shared([run.member.workdir for run in runs if run.member.workdir])
    if len({tuple(seen) for seen in messages.gather([run in finished for run in runs])}) > 1:
        raise ValueError("the processes see different files in their workdir; run them again")


def first_state(run: Run) -> step.State:
    """Process 0's starting state, since machines may differ in how they round or what they see."""
    leads = jax.process_index() == 0
    if leads:
        run.claim()
    if jax.process_count() == 1:
        return run.begin()
    run.resume(messages.gather_bytes(run.pack(run.begin()) if leads else b"")[0])
    return run.begin()


def spread_models(runs: Sequence[Run], own: Mapping[Run, Model]) -> dict[Run, Model]:
    """The models of all `runs`, given those that this process has trained."""
    models = dict(own)
    if jax.process_count() == 1:
        return models
    for run in runs:
        sent = b""
        if run in own:
            sent = checkpoints.pack(own[run].variables, run.history, run.begun_epoch)
        content = max(messages.gather_bytes(sent), key=len)
        if run not in own:
            run.history, _ = checkpoints.position(content)
            shapes = run.recipe.net.variable_shapes(run.model({}).net_input_shape)
            models[run] = run.final_model(weights.fill(shapes, content))
    return models


def _check_shared(folders: Sequence[Path]) -> None:
    """Process 0 leaves a mark in each folder, which the others must find."""
    mark = messages.gather(f".shared-{secrets.token_hex(8)}")[0]
    leads = jax.process_index() == 0
    try:
        for folder in folders:
            # Every process makes it, so that no network file system remembers it as missing.
            folder.mkdir(parents=True, exist_ok=True)
            if leads:
                (folder / mark).touch()
        messages.gather()
        unseen = messages.gather([str(f) for f in folders if not (f / mark).exists()])
    finally:
        for folder in folders if leads else ():
            (folder / mark).unlink(missing_ok=True)
    for rank, missing in enumerate(unseen):
        if missing:
            raise ValueError(
                f"{missing[0]} in process {rank} is not the folder that process 0 writes. Put the"
                " workdir on a file system that all machines share"
            )
