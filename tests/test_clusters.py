"""What JAX's own detection makes of our settings in each kind of cluster. Stubs stand for all that would connect."""

import os
import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import pytest
from jax._src.clusters import ClusterEnv, cloud_tpu_cluster

from fer_jax import InputError
from fer_jax.runtime import hosts

SLURM = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "node[3-6]", "SLURM_NTASKS": "4"}
SLURM |= {"SLURM_PROCID": "2", "SLURM_LOCALID": "0"}
OPEN_MPI_5 = {"OMPI_COMM_WORLD_SIZE": "6", "OMPI_COMM_WORLD_RANK": "5", "OMPI_COMM_WORLD_LOCAL_RANK": "1"}
OPEN_MPI_4 = OPEN_MPI_5 | {"OMPI_MCA_orte_hnp_uri": "4096.0;tcp://192.0.2.1:34911"}
NO_QUERY = {"TPU_SKIP_MDS_QUERY": "true"}


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    """No cluster, no mpi4py, and nothing that could reach another machine."""
    monkeypatch.setattr(cloud_tpu_cluster, "get_metadata", lambda key: pytest.fail(f"it asked the server for {key}"))
    monkeypatch.setattr(cloud_tpu_cluster.BaseTpuCluster, "wait_for_coordinator", lambda *_: None)
    monkeypatch.setattr("jax.distributed.initialize", lambda **_: pytest.fail("it tried to join"))
    monkeypatch.setattr(cloud_tpu_cluster, "get_tpu_env_value", cloud_tpu_cluster.get_tpu_env_value)  # to restore it
    monkeypatch.setattr(cloud_tpu_cluster, "running_in_cloud_tpu_vm", False)
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    for name in list(os.environ):
        if name.startswith(("SLURM_", "OMPI_", "TPU_", "MEGASCALE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("JAX_COORDINATOR_PORT", "7777")


@pytest.fixture
def tpu(isolated, monkeypatch):
    monkeypatch.setattr(cloud_tpu_cluster, "running_in_cloud_tpu_vm", True)


@pytest.fixture
def found(isolated, monkeypatch):
    """The coordinator, the number of hosts and this one's index under some variables, or None for training alone."""

    def detect(environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        if (settings := hosts._settings(None, None, None)) is None:
            return None
        method = settings["cluster_detection_method"]
        return ClusterEnv.auto_detect_unset_distributed_params(None, None, None, None, method, 1)[:3]

    return detect


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, None),
        (SLURM, ("node3:7777", 4, 2)),
        (SLURM | {"SLURM_NTASKS": "1"}, None),
        (OPEN_MPI_4, ("192.0.2.1:7777", 6, 5)),
        (SLURM | OPEN_MPI_4, ("192.0.2.1:7777", 6, 5)),
        (SLURM | OPEN_MPI_5 | {"OMPI_COMM_WORLD_SIZE": "1"}, None),
    ],
)
def test_a_launchers_variables_are_enough(found, environment, expected):
    assert found(environment) == expected


@pytest.mark.parametrize("around", [{}, SLURM])
def test_open_mpi_5_goes_through_mpi4py(found, monkeypatch, around):
    world = SimpleNamespace(Get_size=lambda: 6, Get_rank=lambda: 5, bcast=lambda *_, root: "first:7777")
    world.Split_type = lambda _: SimpleNamespace(Get_rank=lambda: 1)
    mpi = SimpleNamespace(COMM_WORLD=world, COMM_TYPE_SHARED=0)
    monkeypatch.setitem(sys.modules, "mpi4py", SimpleNamespace(MPI=mpi, __spec__=ModuleSpec("mpi4py", None)))
    assert found(around | OPEN_MPI_5) == ("first:7777", 6, 5)


def test_open_mpi_5_without_mpi4py_is_refused_rather_than_trained_six_times(found):
    with pytest.raises(InputError, match="through mpi4py"):
        found(OPEN_MPI_5)


@pytest.mark.parametrize("environment", [SLURM, OPEN_MPI_5, {}])
def test_one_host_trains_alone_in_any_cluster(tpu, monkeypatch, environment):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    hosts.join_hosts(hosts=1)
    assert hosts.count() == 1


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, None),
        ({"TPU_WORKER_HOSTNAMES": "localhost"}, None),
        ({"TPU_PROCESS_ADDRESSES": "local"}, None),
        ({"TPU_WORKER_HOSTNAMES": "a,b", "TPU_WORKER_ID": "1"}, ("a:7777", 2, 1)),
        (
            {"TPU_WORKER_HOSTNAMES": "b", "TPU_WORKER_ID": "0"}
            | {"MEGASCALE_NUM_SLICES": "3", "MEGASCALE_SLICE_ID": "2", "MEGASCALE_COORDINATOR_ADDRESS": "a"},
            ("a:7777", 3, 2),
        ),
    ],
)
def test_a_tpu_that_forbids_it_never_asks_the_metadata_server(tpu, found, environment, expected):
    assert found(NO_QUERY | environment) == expected


@pytest.mark.parametrize(("workers", "expected"), [("a", None), ("a,b", ("a:7777", 2, 1))])
def test_any_other_tpu_asks_it(tpu, found, monkeypatch, workers, expected):
    answers = {"agent-worker-number": "1", "worker-network-endpoints": workers, "tpu-env": ""}
    monkeypatch.setattr(cloud_tpu_cluster, "get_metadata", lambda key: (answers[key], 200))
    assert found({}) == expected


def test_a_silent_metadata_server_gives_an_error_with_the_way_out(tpu, found, monkeypatch):
    def silent(key):
        raise TimeoutError("timed out")

    monkeypatch.setattr(cloud_tpu_cluster, "get_metadata", silent)
    with pytest.raises(InputError, match=r"timed out.*--hosts=1"):
        found({})
