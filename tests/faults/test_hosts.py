"""Two processes on loopback, against one process with all their devices."""

import json
import signal
import socket

import numpy as np
import pytest
from safetensors.numpy import load_file

from fer_jax import InputError
from fer_jax.runtime import hosts

slow = pytest.mark.slow


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def pair(launch, tmp_path):
    def start(**changes):
        options = f"--coordinator=127.0.0.1:{free_port()}", "--hosts=2"
        return [launch(tmp_path / "run", *options, f"--host-index={i}", devices=1, **changes) for i in (0, 1)]

    return start


@slow
def test_a_lost_host_stops_the_other_and_a_relaunch_resumes(pair, undisturbed):
    for victim, epoch in (1, 5), (0, 25):
        both = pair(train__checkpoint_seconds=0)
        both[0].until(f"epoch {epoch}/")
        both[victim].kill()
        survivor = both[1 - victim].until("has died, or can no longer be reached")
        assert survivor.process.wait(60) != 0 and "Traceback" not in survivor.log

    leader, helper = pair()
    leader.until("epoch 35/")
    helper.process.send_signal(signal.SIGTERM)  # a signal to either stops both, and the leader saves
    assert "interrupted" in leader.ends(130).log and "interrupted" in helper.ends(130).log
    last = leader.log.rpartition("epoch ")[2].partition("/")[0]

    leader, helper = (host.ends() for host in pair())
    assert f"Resuming after epoch {last} on 2 ×" in leader.log
    assert leader.predictions == undisturbed.predictions
    assert "epoch" not in helper.log and "has died" not in leader.log + helper.log


@slow
def test_slurm_is_found_and_a_fusion_in_folds_matches_one_host(launch, tmp_path):
    settings = {"config": "fusion", "fusion__blocks": "words,gap_svm", "words__grids": 1, "words__n_words": 50}
    settings |= {"train__epochs": 2, "data__folds": 2, "dsd__phases": "1D 1S"}
    settings |= {"head__name": "linear_svm", "head__compare": "linear_svm"}
    settings |= {"dsd__scan": "0.3,0.6", "train__batch_size": 16, "data__size": 48, "model__size": 16}
    port = free_port()
    slurm = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_NTASKS": "2", "SLURM_LOCALID": "0"}
    slurm |= {"JAX_COORDINATOR_PORT": str(port), "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}"}
    caches = [{"FER_JAX_CACHE": str(tmp_path / f"cache{i}")} for i in range(3)]  # the hosts share no disk
    both = [
        launch(tmp_path / "two", devices=2, environment=slurm | caches[i] | {"SLURM_PROCID": str(i)}, **settings)
        for i in (0, 1)
    ]
    leader, _ = (host.ends() for host in both)
    alone = launch(tmp_path / "one", devices=4, environment=caches[2], **settings).ends()
    two, one = (load_file(run.folder / "model/block1.safetensors") for run in (leader, alone))
    for path in one:
        np.testing.assert_allclose(two[path], one[path], atol=1e-5)
    # Hosts sum in another order, and that rounding changes where the SVM's solver stops.
    np.testing.assert_allclose(leader.probabilities, alone.probabilities, atol=0.02)
    assert json.loads((tmp_path / "two/results.json").read_text())["devices"].startswith("4 ×")
    assert not (tmp_path / "cache1/blocks").exists()


@slow
def test_every_host_gives_the_reason_for_a_refusal(pair, launch, tmp_path):
    assert all("2 hosts cannot share" in host.ends(2).log for host in pair(train__batch_size=9))
    options = f"--coordinator=127.0.0.1:{free_port()}", "--hosts=2"
    unlike = [launch(tmp_path / "run", *options, f"--host-index={i}", devices=1, seed=i) for i in (0, 1)]
    assert all("different configs" in host.ends(2).log for host in unlike)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("127.0.0.1:9", 2, None), "go together"),
        (("node", 2, 0), "NAME:PORT"),
        (("127.0.0.1:9", 2, 2), "below"),
    ],
)
def test_a_wrong_address_or_index_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        hosts.join_hosts(*arguments)
