"""Real processes on loopback, and the environments that launchers make."""

import os
import pickle
import signal
import socket
import subprocess
import sys
from pathlib import Path

import jax
import optax
import pytest

import deepconv as dc
from deepconv.training import Member
from deepconv.training.distributed import cluster, launchers

SRUN = {
    "SLURM_JOB_ID": "7",
    "SLURM_NTASKS": "8",
    "SLURM_STEP_NUM_TASKS": "8",
    "SLURM_STEP_NUM_NODES": "4",
    "SLURM_STEP_NODELIST": "gpu-[07-09,12].rack,other",
    "SLURM_PROCID": "3",
    "SLURM_LOCALID": "1",
}
MPIRUN = {
    "OMPI_COMM_WORLD_SIZE": "4",
    "OMPI_COMM_WORLD_RANK": "2",
    "OMPI_COMM_WORLD_LOCAL_SIZE": "1",
    "OMPI_COMM_WORLD_LOCAL_RANK": "0",
}


@pytest.fixture(scope="module")
def start(recipe, train):
    def start(folder, task, count=2):
        """Runs a job. Returns the exit codes, the results, and what was printed."""
        (folder / "work").write_bytes(pickle.dumps((recipe, train)))
        with socket.create_server(("127.0.0.1", 0)) as free:
            coordinator = [f"127.0.0.1:{free.getsockname()[1]}"] if count > 1 else []
        plain = {k: v for k, v in os.environ.items() if not k.startswith(("SLURM_", "OMPI_"))}
        plain |= {"JAX_PLATFORMS": "cpu", "PYTHONPATH": str(Path(dc.__file__).parents[1])}
        processes = []
        with (folder / "log").open("w") as log:
            for rank in map(str, range(count)):
                srun = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "1"}
                env = plain | srun | {"SLURM_PROCID": rank} if task == "everything" else plain
                command = [Path(__file__).with_name("worker.py"), folder, task, rank, *coordinator]
                processes.append(
                    subprocess.Popen([sys.executable, *command], env=env, stdout=log, stderr=log)
                )
        try:
            processes[-1].wait(600)
            codes = [process.wait(120) for process in processes]
        finally:
            for process in processes:
                process.kill()
        results = [pickle.loads(path.read_bytes()) for path in sorted(folder.glob("result-*"))]
        return codes, results, (folder / "log").read_text()

    return start


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("job")


@pytest.fixture(scope="module")
def results(start, folder):
    codes, results, log = start(folder, "everything")
    assert (codes, len(results)) == ([0, 0], 2), log
    return results


def test_one_network_on_two_processes_is_the_same(results, folder, model, gap):
    first, second = (result["one"] for result in results)
    assert gap(first, second) == gap(first, dc.load(folder / "one")) == 0
    assert gap(first, model) < 1e-5
    assert results[1]["again"].history == first.history


def test_one_processs_deadline_stops_both_after_the_same_epoch(results):
    for result in results:
        assert result["late"].startswith("TimeoutError: out of time after epoch 1")
        assert "out of time at step 1 of epoch 2" in result["late in an epoch"]


def test_one_processs_callback_stops_both(results, gap):
    first, second = (result["stopped"] for result in results)
    assert (len(first.history), first.history, gap(first, second)) == (1, second.history, 0)


def test_every_process_gets_the_whole_committee(results, folder, committee, gap):
    first, second = (result["committee"] for result in results)
    assert gap(first, committee) == gap(second, committee) == 0
    assert gap(dc.load(folder / "all"), committee) == 0
    assert [m.history for m in first.members] == [m.history for m in second.members]


def test_mistakes_are_raised_in_every_process(results, folder):
    for result in results:
        assert "own-1 in process 1 is not the folder that process 0 writes" in result["unshared"]
        assert "recipe.epochs: was 1, now 2" in result["other work"]
    assert results[0]["one fails"] == "RuntimeError: process 1: division by zero"
    assert results[1]["one fails"] == "ZeroDivisionError: division by zero"
    assert not list(folder.glob("own-*/*"))


def test_processes_with_different_keys_for_groups_split_alike(results):
    assert results[0]["held out"] == results[1]["held out"] in ([8, 8], [9, 9])


def test_an_optax_run_has_one_identity_in_every_process(results, recipe, train):
    here = Member(jax.random.key(0), recipe.replace(optimizer=optax.adamw(0.1))).identity(train)
    assert [result["optax"] for result in results] == [here, here]


def test_nothing_listens_beyond_the_address_given(results):
    pytest.importorskip("psutil")
    first, second = (result["listening"] for result in results)
    assert len(first) > len(second) > 0
    assert {address.removeprefix("::ffff:") for address in first + second} == {"127.0.0.1"}


def test_a_killed_run_resumes_bit_for_bit_in_another_process(start, fit, model, gap, tmp_path):
    codes, _, log = start(tmp_path, "kill 0", count=1)
    assert codes == [-signal.SIGKILL], log
    assert list(tmp_path.glob("run/checkpoints/epoch-*"))
    assert gap(fit(workdir=tmp_path / "run"), model) == 0


@pytest.mark.slow
@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_process_ends_the_other_and_a_restart_resumes(start, model, gap, tmp_path, victim):
    codes, _, log = start(tmp_path, f"kill {victim}")
    assert codes[victim] == -signal.SIGKILL, log
    assert codes[1 - victim] != 0, log
    codes, results, log = start(tmp_path, "one network")
    assert codes == [0, 0], log
    assert "resuming after epoch" in log
    assert gap(results[1], model) < 1e-5


@pytest.mark.slow
def test_a_committee_outlives_a_kill_and_uneven_finishing_times(start, committee, gap, tmp_path):
    codes, _, log = start(tmp_path, "committee, kill 1")
    assert codes[1] == -signal.SIGKILL, log
    assert codes[0] != 0, log
    codes, results, log = start(tmp_path, "committee, dawdle")
    assert codes == [0, 0], log
    assert gap(results[0], dc.Committee(committee.members[:2])) == 0


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (SRUN, ("gpu-07.rack", 8, 3, 1)),
        (SRUN | {"CUDA_VISIBLE_DEVICES": "1"}, ("gpu-07.rack", 8, 3, None)),
        (SRUN | {"SLURM_STEP_NUM_NODES": "8", "SLURM_STEP_NODELIST": "a,b"}, ("a", 8, 3, None)),
        (SRUN | {"SLURM_STEP_NUM_NODES": "1"}, ("127.0.0.1", 8, 3, 1)),
        (MPIRUN | {"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, ("127.0.0.1", 4, 2, 0)),
        (
            SRUN | MPIRUN | {"OMPI_MCA_orte_hnp_uri": "9.0;tcp://192.0.2.1,192.0.2.9:34911"},
            ("192.0.2.1", 4, 2, None),
        ),
        (MPIRUN, (None, 4, 2, None)),
    ],
)
def test_launchers_are_read(monkeypatch, variables, expected):
    monkeypatch.setattr(os, "environ", variables)
    coordinator, *rest = launchers.detect()
    assert (coordinator and coordinator.split(":")[0], *rest) == expected


@pytest.fixture
def no_network(monkeypatch):
    def refuse(*arguments, **options):
        pytest.fail("a process that is alone must not use the network")

    monkeypatch.setattr(jax.distributed, "initialize", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)


@pytest.mark.parametrize(
    ("variables", "count"),
    [
        ({}, None),
        ({name: value for name, value in SRUN.items() if "STEP" not in name}, None),
        (SRUN | {"SLURM_STEP_NUM_TASKS": "1"}, None),
        (MPIRUN | {"OMPI_COMM_WORLD_SIZE": "1"}, None),
        (SRUN, 1),
    ],
    ids=["plain", "batch script", "interactive step", "mpirun -n 1", "kept apart"],
)
def test_a_plain_process_stays_alone(no_network, monkeypatch, variables, count):
    monkeypatch.setattr(os, "environ", variables)
    cluster.join(count=count, devices=2)
    assert not jax.distributed.is_initialized()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("127.0.0.1:1", 2, None), "rank=None"),
        ((None, 2, 0), "coordinator=None"),
        (("127.0.0.1:1", 2, 2), "rank from 0"),
        (("127.0.0.1", 2, 0), "host:port"),
        ((None, None, None, 0), "devices must lie from 1"),
    ],
)
def test_incomplete_flags_are_refused(no_network, monkeypatch, arguments, message):
    monkeypatch.setattr(os, "environ", {})
    with pytest.raises(ValueError, match=message):
        cluster.join(*arguments)


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        coordinator = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(ValueError, match=f"cannot use the coordinator {coordinator}"):
            cluster.join(coordinator, 2, 0)
