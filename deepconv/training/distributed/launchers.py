"""Reads a process's place in a job from the environment that `srun` or `mpirun` gave it.

JAX's own detection is not used: where it finds no launcher it asks cloud metadata servers, it
takes an interactive shell in a Slurm allocation for a task, and it does not know Open MPI 5.
"""

import os
import re
import zlib
from typing import NamedTuple

LOOPBACK = "127.0.0.1"


class Launch(NamedTuple):
    """One of several processes that were started together.

    Attributes:
        coordinator: The first process's "host:port", if the launcher tells where it runs.
        processes: How many there are.
        rank: This one's number among them.
        gpu: The one GPU that it should take, where processes see the same ones.
    """

    coordinator: str | None
    processes: int
    rank: int
    gpu: int | None


def detect() -> Launch | None:
    """This process's launch; None unless it is one of several tasks."""
    # Open MPI first: inside an allocation, its processes inherit Slurm's variables too.
    if _number("OMPI_COMM_WORLD_SIZE") > 1:
        return _open_mpi()
    return _slurm() if _number("SLURM_STEP_NUM_TASKS") > 1 else None


def _slurm() -> Launch:
    processes, nodes = _number("SLURM_STEP_NUM_TASKS"), _number("SLURM_STEP_NUM_NODES")
    # "node[07-09,12],other" starts with node07.
    names = re.sub(r"\[(\d+)[^]]*]", r"\1", os.environ.get("SLURM_STEP_NODELIST", ""))
    host = LOOPBACK if nodes == 1 else names.split(",")[0]
    gpu = _gpu("SLURM_LOCALID") if processes > nodes else None
    coordinator = _address(host, "SLURM_JOB_ID", "SLURM_STEP_ID")
    return Launch(coordinator, processes, _number("SLURM_PROCID"), gpu)


def _open_mpi() -> Launch:
    processes, here = _number("OMPI_COMM_WORLD_SIZE"), _number("OMPI_COMM_WORLD_LOCAL_SIZE")
    launcher = re.search(r"tcp://([\d.]+)", os.environ.get("OMPI_MCA_orte_hnp_uri", ""))  # noqa: SIM112
    host = LOOPBACK if here == processes else launcher[1] if launcher else ""
    gpu = _gpu("OMPI_COMM_WORLD_LOCAL_RANK") if here > 1 else None
    coordinator = _address(host, "PMIX_NAMESPACE", "OMPI_MCA_orte_hnp_uri")
    return Launch(coordinator, processes, _number("OMPI_COMM_WORLD_RANK"), gpu)


def _address(host: str, *job_variables: str) -> str | None:
    """`host`, with a port that the job decides, above those that Linux hands out by itself."""
    job = " ".join(os.environ.get(name, "") for name in job_variables)
    return f"{host}:{61000 + zlib.crc32(job.encode()) % 4000}" if host else None


def _gpu(local_rank: str) -> int | None:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return None if visible and "," not in visible else _number(local_rank)


def _number(variable: str) -> int:
    return int(os.environ.get(variable) or 0)
