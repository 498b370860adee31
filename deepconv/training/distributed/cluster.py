"""Joins processes, on one machine or many, into one job."""

import atexit
import re
import socket

import jax

from deepconv.training.distributed import launchers, messages

MAX_VIRTUAL_DEVICES = 256
HEARTBEAT_SECONDS = 30
"""A process that is silent for this long is taken for dead, and the others exit."""
SHUTDOWN_SECONDS = 20


def join(
    coordinator: str | None = None,
    count: int | None = None,
    rank: int | None = None,
    devices: int | None = None,
) -> None:
    """Sets up this process's devices, and connects it to the others of its job, if it has any.

    Call it once, before anything uses JAX. A task of `srun` or `mpirun` needs no arguments. Any
    other process that is given none stays alone, and opens no socket.

    Args:
        coordinator: "host:port" of process 0, which listens on that address alone.
        count: The number of processes. 1 keeps a launcher's tasks apart.
        rank: This process's number, from 0 to `count - 1`.
        devices: On a CPU, how many virtual devices to make, over all processes.
    """
    launch = launchers.detect() if count != 1 else None
    if launch:
        coordinator = coordinator or launch.coordinator
        count = launch.processes if count is None else count
        rank = launch.rank if rank is None else rank
    if (count, rank) in ((1, None), (1, 0)) or (coordinator, count, rank) == (None, None, None):
        _make_virtual_devices(devices, 1)
        return
    if coordinator is None or count is None or rank is None or not 0 <= rank < count:
        raise ValueError(
            "several processes each need the coordinator (host:port of process 0), their count,"
            f" and a rank from 0 to count - 1; got {coordinator=}, {count=}, {rank=}"
        )
    own_address = _address_towards(coordinator, listens=rank == 0)
    _make_virtual_devices(devices, count)
    # That service swallows SIGTERM, so that neither `kill` nor `scancel` would end the process.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        coordinator,
        count,
        rank,
        local_device_ids=launch and launch.gpu,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,
        heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
        shutdown_timeout_seconds=SHUTDOWN_SECONDS,
    )
    _bind_cpu_collectives(own_address)
    jax.devices()  # processes wait only two minutes for each other's devices, so ask at once
    atexit.register(messages.leave)


def _make_virtual_devices(devices: int | None, count: int) -> None:
    if devices is None:
        return
    if not count <= devices <= count * MAX_VIRTUAL_DEVICES:
        raise ValueError(
            f"devices must lie from {count} to {count * MAX_VIRTUAL_DEVICES}, got {devices};"
            " it counts the devices of all processes"
        )
    each = -(-devices // count)
    if each > max(1, jax.config.values["jax_num_cpu_devices"]):
        jax.config.update("jax_num_cpu_devices", each)


def _address_towards(coordinator: str, *, listens: bool) -> str:
    """This machine's address on the network that leads to the coordinator."""
    match = re.fullmatch(r"(?:\[(.+)]|([^:/]+)):(\d+)", coordinator)
    if not match or not 0 < int(match[3]) < 2**16:
        raise ValueError(f"coordinator must be host:port, as in node1:61000, got {coordinator!r}")
    try:
        family, *_, address = socket.getaddrinfo(match[1] or match[2], int(match[3]))[0]
        if listens:  # JAX crashes on an address that is taken, or another machine's
            socket.create_server(address, family=family).close()
        with socket.socket(family, socket.SOCK_DGRAM) as route:
            route.connect(address)  # sends nothing
            return route.getsockname()[0]
    except OSError as error:
        raise ValueError(
            f"cannot use the coordinator {coordinator}: {error}. Give an address of the machine"
            " that runs process 0, and a free port"
        ) from None


def _bind_cpu_collectives(address: str) -> None:
    """Makes Gloo listen on `address`. JAX has no option for it, and would take the host name's."""
    from jax._src import xla_bridge
    from jax._src.lib import _jax
    from jax.extend.backend import register_backend_factory

    def make_client() -> object:
        collectives = _jax.make_gloo_tcp_collectives(messages.client(), hostname=address)
        return xla_bridge.make_cpu_client(collectives)

    register_backend_factory("cpu", make_client, fail_quietly=False)  # type: ignore[arg-type]
