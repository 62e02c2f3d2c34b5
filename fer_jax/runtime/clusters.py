"""Whether this process is one of several that Open MPI, SLURM or a Cloud TPU has started."""

import os
from importlib.util import find_spec

# JAX has no public way to ask without joining, and joining would leave a lone SLURM task only one GPU.
from jax._src.clusters import GceTpuCluster, GkeTpuCluster, SlurmCluster, cloud_tpu_cluster

from fer_jax.errors import InputError

_OTHER_WAYS = "or give --coordinator, --hosts and --host-index. To train alone, give --hosts=1"


def detection_method() -> str | None:
    """The `cluster_detection_method` by which `jax.distributed` finds the others, or None if there are none."""
    if tasks := os.environ.get("OMPI_COMM_WORLD_SIZE"):  # first, since mpirun may itself run under SLURM
        return _open_mpi() if int(tasks) > 1 else None
    if SlurmCluster.is_env_present():
        return SlurmCluster.name if SlurmCluster.get_process_count() > 1 else None
    try:
        return _tpu()
    except OSError as error:
        raise InputError(f"this TPU's hosts cannot be counted ({error}). Try again, {_OTHER_WAYS}") from error


def _open_mpi() -> str:
    if "OMPI_MCA_orte_hnp_uri" in os.environ:  # the launcher's address, which Open MPI 5 no longer gives
        return "ompi"
    if not find_spec("mpi4py"):
        raise InputError(f"under Open MPI 5 the tasks find one another through mpi4py. Install it, {_OTHER_WAYS}")
    return "mpi4py"


def _tpu() -> str | None:
    found = next((kind for kind in (GkeTpuCluster, GceTpuCluster) if kind.is_env_present()), None)
    if found and "TPU_SKIP_MDS_QUERY" in os.environ:
        # JAX would still ask the metadata server for each variable that is unset, both to count and to join.
        cloud_tpu_cluster.get_tpu_env_value = lambda key: os.environ.get(key)
    return found.name if found and found.get_process_count() > 1 else None
