"""Signals, kills and a full disk, against a run that met none."""

import contextlib
import os
import random
import re
import resource
import signal
import subprocess
import time

import numpy as np
import pytest

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("FER_JAX_KILLS", "4"))
QUICK = {"train__epochs": 6, "train__checkpoint_seconds": 0}
WORDS = {"words__grids": 1, "words__n_words": 50, "words__step": 4, "data__size": 48}
KINDS = {
    "network": QUICK | {"train__epochs": 20, "dsd__phases": "2D 1S 1D"},
    "folds": QUICK | {"data__folds": 2, "head__name": "softmax"},
    "sweep": QUICK | {"sweep__seeds": "0,1", "head__name": "softmax"},
    "fusion": QUICK | WORDS | {"config": "fusion", "fusion__blocks": "words,gap_svm", "model__size": 16},
}


def test_signals_save_the_last_whole_epoch(launch, undisturbed, tmp_path):
    start = "Training on"
    for number, epoch in (signal.SIGTERM, 10), (signal.SIGINT, 30):
        run = launch(tmp_path / "run", train__checkpoint_seconds=1e6).until(start).until(f"epoch {epoch}/")
        run.process.send_signal(number)
        assert run.ends(130).log.endswith("fer-jax: interrupted\n") and "Traceback" not in run.log
        start = f"Resuming after epoch {run.log.rpartition('epoch ')[2].partition('/')[0]} on"

    run = launch(tmp_path / "run").until(start)
    run.process.send_signal(signal.SIGSTOP)
    assert "in use by another launch" in launch(tmp_path / "run").ends(2).log
    run.process.send_signal(signal.SIGCONT)
    assert run.ends().predictions == undisturbed.predictions


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_loses_no_checkpoint_and_one_device_resumes(launch, undisturbed, tmp_path):
    run = launch(tmp_path / "run", train__checkpoint_seconds=0).until("epoch 50/")
    resource.prlimit(run.process.pid, resource.RLIMIT_FSIZE, (12_000, 12_000))  # room for the log, but not the arrays
    last = re.findall(r"^epoch (\d+)/", run.ends(1).log, re.MULTILINE)[-1]

    resumed = launch(tmp_path / "run", devices=1).ends()
    assert f"Resuming after epoch {last} on 1 ×" in resumed.log
    np.testing.assert_allclose(resumed.probabilities, undisturbed.probabilities, atol=0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_a_kill_at_any_moment_changes_no_prediction(launch, write_csv, tmp_path, kind):
    """FER_JAX_KILLS=40 shares that many kills among the kinds. Each falls in its own stretch of a run."""
    settings = KINDS[kind] | {"data__path": write_csv(tmp_path / "faces.csv")}
    rng, kills = random.Random(kind), KILLS // len(KINDS)

    def start(name):
        shared = {"JAX_COMPILATION_CACHE_DIR": f"{os.environ['FER_JAX_CACHE']}/xla"}
        return launch(tmp_path / name, environment=shared | {"FER_JAX_CACHE": tmp_path / f"{name}-cache"}, **settings)

    def outcome(run):
        return {file.relative_to(run.folder): file.read_text() for file in run.folder.rglob("*predictions.csv")}

    whole, began = start("whole").until("Decoding"), time.monotonic()
    wanted, seconds = outcome(whole.ends()), time.monotonic() - began
    assert wanted
    for number in range(kills):
        name = f"cut{number}"
        while True:
            run, began = start(name).until("Decoding"), time.monotonic()
            with contextlib.suppress(subprocess.TimeoutExpired):
                run.process.wait((number + rng.random()) / kills * seconds)
            run.kill()
            if not (run.folder / "results.json").exists():
                break
            name, seconds = f"{name}-again", 0.9 * (time.monotonic() - began)  # it had finished, so it does not count
        print(f"killed after: {run.log.splitlines()[-1][:70]}")
        assert outcome(start(name).ends()) == wanted
