"""One process of a test job: `python worker.py FOLDER TASK RANK [COORDINATOR]`.

The folder holds the pickled recipe and data, and gets the pickled result.
"""

import os
import pickle
import signal
import sys
import time
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import optax

import deepconv as dc
from deepconv.training import Member, clock, fit_members
from deepconv.training.distributed import cluster
from deepconv.training.runs import run

LONGER_THAN_JAX_WAITS = 35


def before_epoch_is_recorded(epoch, action):
    record = run.Run.record

    def recording(self, metrics):
        if metrics["epoch"] == epoch:
            action()
        record(self, metrics)

    run.Run.record = recording


def failure(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def listening():
    try:
        import psutil
    except ImportError:
        return None
    return [each.laddr.ip for each in psutil.Process().net_connections() if each.status == "LISTEN"]


def late_in_an_epoch(member, train, deadline):
    with mock.patch.object(clock, "LEAST_SECONDS", 0):
        return failure(fit_members, [member], train, deadline=deadline)


def held_out_under_own_key(folder, rank):
    """Only process 0 has the key under which groups 0 to 7 were recorded."""
    images = np.random.default_rng(0).integers(0, 256, (28, 8, 8, 1), np.uint8)
    seen = dc.data.Seen(dc.data.Dataset(images[:8], [0] * 8, groups=range(8)))
    new = dc.data.Dataset(images[8:], [0] * 20, groups=np.arange(20) // 2)
    with mock.patch("platformdirs.user_data_path", lambda _: folder / "key-0"):
        seen.to_bytes()
    with mock.patch("platformdirs.user_data_path", lambda _: folder / f"key-{rank}"):
        return dc.training.hold_out(new, seen=seen)[1].groups.tolist()


def everything(folder, rank, recipe, train):
    key, one = jax.random.key(0), folder / "one"
    own_clock = 0 if rank else time.time() + 1e6
    results = {
        "late": failure(fit_members, [Member(key, recipe, one)], train, deadline=own_clock),
        "late in an epoch": late_in_an_epoch(Member(key, recipe, one), train, own_clock),
        "one": dc.fit(key, recipe, train, workdir=one),
        "stopped": dc.fit(key, recipe, train, callbacks=[lambda epoch: not epoch.leads]),
        "again": dc.fit(key, recipe, train, workdir=one),
        "committee": dc.fit_committee(key, [recipe] * 5, train, workdir=folder / "all", devices=4),
        "unshared": failure(dc.fit, key, recipe, train, workdir=folder / f"own-{rank}"),
        "other work": failure(dc.fit, key, recipe.replace(epochs=1 + rank), train),
        "optax": Member(key, recipe.replace(optimizer=optax.adamw(0.1))).identity(train),
        "held out": held_out_under_own_key(folder, rank),
        "listening": listening(),
    }
    if rank == 1:
        before_epoch_is_recorded(2, lambda: 1 / 0)
    return results | {"one fails": failure(dc.fit_committee, key, [recipe] * 2, train)}


def main(folder, task, rank, coordinator=None):
    folder, rank = Path(folder), int(rank)
    if "kill" not in task:
        cluster.HEARTBEAT_SECONDS = 300  # a busy test machine may stall a process
    if task == "everything":  # as a task of srun
        cluster.join(coordinator, devices=4)
    else:
        cluster.join(*((coordinator, 2, rank) if coordinator else ()))
    recipe, train = pickle.loads((folder / "work").read_bytes())
    key, workdir = jax.random.key(0), folder / "run"
    if f"kill {rank}" in task:
        before_epoch_is_recorded(3, lambda: os.kill(os.getpid(), signal.SIGKILL))
    if "dawdle" in task and rank == 1:
        before_epoch_is_recorded(4, lambda: time.sleep(LONGER_THAN_JAX_WAITS))
    if task == "everything":
        result = everything(folder, rank, recipe, train)
    elif "committee" in task:
        result = dc.fit_committee(key, [recipe] * 2, train, workdir=workdir)
    else:
        result = dc.fit(key, recipe, train, workdir=workdir)
    if "dawdle" in task and rank == 0:
        time.sleep(LONGER_THAN_JAX_WAITS)
    (folder / f"result-{rank}").write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
