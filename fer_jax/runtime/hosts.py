"""Several hosts as one job: how they meet, and what they tell one another. The first host leads.

Until `join_hosts` has found others, every function here acts as it would for a job of one host.
"""

import atexit
import itertools
import json
import os
import re
import subprocess
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import jax
import numpy as np
import safetensors.numpy
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from fer_jax.errors import InputError
from fer_jax.runtime import clusters, devices, files, process, streaming

HEARTBEAT_SECONDS = 30  # of silence, after which a host counts as lost
HOST_LOST = (
    "this host or another one of the run has died, or can no longer be reached. "
    "Launch the same command on all hosts again, and it resumes from the last checkpoint"
)

Arrays = dict[str, np.ndarray]

_watcher: subprocess.Popen[bytes] | None = None  # runs for as long as this process is one of several
_messages, _rounds = itertools.count(), itertools.count()


def join_hosts(coordinator: str | None = None, hosts: int | None = None, host_index: int | None = None) -> None:
    """Makes this process one of several that share each `run`. Call it on all of them, before any other use of JAX.

    Without arguments it finds the others under SLURM, Open MPI or on a Cloud TPU, and does nothing elsewhere.
    Otherwise give all three: the first host's `NAME:PORT`, how many there are, and this one's index from 0.
    """
    global _watcher
    if _watcher or hosts == 1 or (settings := _settings(coordinator, hosts, host_index)) is None:
        return
    process.setup()
    jax.config.update("jax_enable_preemption_service", False)  # it would take SIGTERM away from us
    # When a host is lost, JAX aborts the others from C++, so another process has to have the last word.
    _watcher = subprocess.Popen(
        ["sh", "-c", 'trap "" INT TERM; read -r _ || echo "fer-jax: $0" >&2', HOST_LOST], stdin=subprocess.PIPE
    )
    atexit.register(_dismiss_watcher)
    jax.distributed.initialize(**settings, heartbeat_timeout_seconds=HEARTBEAT_SECONDS)
    anywhere(False)  # starts the devices and connects them, while all hosts are at the same point


def _settings(coordinator: str | None, hosts: int | None, index: int | None) -> dict[str, Any] | None:
    """The arguments of `jax.distributed.initialize`, or None for a process that is alone."""
    if coordinator is None and hosts is None and index is None:
        method = clusters.detection_method()
        return {"cluster_detection_method": method} if method else None
    if coordinator is None or hosts is None or index is None:
        raise InputError("--coordinator, --hosts and --host-index go together: give all three, or none")
    name, _, port = coordinator.rpartition(":")
    if not (name and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(f"--coordinator must be the first host's NAME:PORT, not {coordinator!r}")
    if not 0 <= index < hosts:
        raise InputError(f"--host-index must be at least 0 and below --hosts, which is {hosts}, not {index}")
    return {
        "coordinator_address": coordinator,
        "coordinator_bind_address": coordinator if name in ("localhost", "127.0.0.1", "[::1]") else None,
        "num_processes": hosts,
        "process_id": index,
        "cluster_detection_method": "deactivate",
    }


def abandon(error: BaseException) -> NoReturn:
    """Reports an error that the other hosts do not share, and exits without the usual wait for them."""
    if isinstance(error, KeyboardInterrupt):
        print("fer-jax: interrupted", file=sys.stderr)
    elif re.search("Gloo|NCCL|UNAVAILABLE|coordination", str(error)):
        print(f"fer-jax: {HOST_LOST}. ({str(error).splitlines()[0]})", file=sys.stderr)
    elif isinstance(error, OSError):
        print(f"fer-jax: {error}", file=sys.stderr)
    else:
        traceback.print_exception(error)
    _dismiss_watcher()
    os._exit(130 if isinstance(error, KeyboardInterrupt) else 1)


def _dismiss_watcher() -> None:
    if _watcher and _watcher.poll() is None:
        _watcher.communicate(b"\n")


def count() -> int:
    return jax.process_count() if _watcher else 1


def index() -> int:
    return jax.process_index() if _watcher else 0


def leads() -> bool:
    return index() == 0


def mesh(parts: int) -> Mesh:
    """Equally many devices of each host, and as many as divide `parts`."""
    if parts % count():
        raise InputError(
            f"{count()} hosts cannot share a batch of {parts} parts evenly: make train.batch_size a multiple of "
            f"{count()} × train.micro_batch, or of {4 * count()} if that is not set"
        )
    own = devices.mesh(parts // count())
    if count() == 1:
        return own
    if len(counts := {len(jax.local_devices(host)) for host in range(count())}) > 1:
        raise InputError(f"the hosts must have equally many devices, but have {sorted(counts)}")
    spread = [device for host in range(count()) for device in jax.local_devices(host)[: own.size]]
    return Mesh(np.array(spread), own.axis_names, axis_types=own.axis_types)


def replicate(tree: Any, mesh: Mesh) -> Any:
    """Puts arrays that all hosts have on every device."""
    everywhere = NamedSharding(mesh, P())
    if count() == 1:
        return jax.device_put(tree, everywhere)
    return jax.tree.map(lambda array: jax.make_array_from_process_local_data(everywhere, np.asarray(array)), tree)


def share(value: Any = None, arrays: Mapping[str, np.ndarray] | None = None) -> tuple[Any, Arrays]:
    """The leader's `value`, which must suit JSON, and its arrays. The others wait for them as long as it takes."""
    if count() == 1:
        return value, dict(arrays or {})
    key = f"message/{next(_messages)}"
    if leads():
        content = files.pack(arrays) if arrays else b""
        _post(key, [value, len(content)])
    value, size = _receive(key)
    if not size:
        return value, {}
    shared = multihost_utils.broadcast_one_to_all(np.frombuffer(content if leads() else bytes(size), np.uint8))
    return value, safetensors.numpy.load(shared.tobytes())


def exchange(value: Any) -> list[Any]:
    """Every host's value, by index."""
    if count() == 1:
        return [value]
    key = f"round/{next(_rounds)}"
    _post(f"{key}/{index()}", value)
    return [_receive(f"{key}/{host}") for host in range(count())]


def anywhere(flag: bool) -> bool:
    """Whether any host says so. It is quick enough for every dispatch."""
    return flag if count() == 1 else bool(multihost_utils.process_allgather(np.int32(flag)).any())


def in_chunks(function: Callable[[np.ndarray], Any], images: np.ndarray, rows: np.ndarray) -> Any:
    """`function(images[rows])` on this host alone, with a chunk of the images in memory at a time."""
    return jax.tree.map(lambda *parts: np.concatenate(parts), *map(function, streaming.chunks(images, rows)))


def over_rows(function: Callable[[np.ndarray], Any], images: np.ndarray, rows: np.ndarray) -> Any:
    """`function(images[rows])`, which gives arrays by image. Each host reads only its share, a chunk at a time."""
    results = in_chunks(function, images, np.resize(rows, (count(), -(-len(rows) // count())))[index()])
    if count() == 1 or not len(rows):
        return results
    return jax.tree.map(lambda array: array[: len(rows)], multihost_utils.process_allgather(results, tiled=True))


def _client() -> Any:
    """The coordinator's key-value store, as Orbax uses it. Unlike a collective, a wait there has no time limit."""
    return jax._src.distributed.global_state.client


def _post(key: str, value: Any) -> None:
    _client().key_value_set(f"fer-jax/{key}", json.dumps(value))


def _receive(key: str) -> Any:
    while True:
        try:
            return json.loads(_client().blocking_key_value_get(f"fer-jax/{key}", 2000))  # short, to let signals in
        except jax.errors.JaxRuntimeError as error:
            if "DEADLINE_EXCEEDED" not in str(error):
                raise
