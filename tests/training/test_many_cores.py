"""Training on more cores than a test machine has. JAX fixes its devices at the start, so this is a program too."""

import contextlib
import json
import subprocess
import sys
from unittest import mock

import jax
import numpy as np
import pytest

import fer_jax
from fer_jax.config import flatten, preset
from fer_jax.runtime import devices
from fer_jax.training import dispatch
from fer_jax.training.loop import Trainer
from fer_jax.training.recipe import create_recipe

SMALL = {"data.size": 8, "model.widths": (16,), "model.depths": (0,), "model.dropout": 0.3, "train.warmup": 0}
SMALL |= {"train.micro_batch": 16, "train.precision": "float32"}
IMAGES = np.random.default_rng(0).integers(0, 256, (32, 8, 8, 1), np.uint8)
CORES = [1, 3, 5, 6, 8, 10, 12, 16, 24, 32, 64, 96]


@contextlib.contextmanager
def machine(cores):
    """With the devices that `setup` would make for that many cores."""
    made = jax.devices()[: devices.cpu_devices(cores)]
    with (
        mock.patch.multiple(jax, local_devices=lambda: made, local_device_count=lambda: len(made)),
        mock.patch.object(devices, "cores", lambda: cores),
    ):
        yield


def used(name):
    config, counts = fer_jax.load_config(name), []
    recipe = create_recipe(config, 7, 1)
    for cores in CORES:
        with machine(cores):
            counts.append(dispatch.Dispatcher(recipe, IMAGES, config.train.batch_size).mesh.size)
    return counts


def first_step(cores):
    samples = mock.Mock(images=IMAGES, labels=np.arange(32) % 7, targets=None)
    with machine(cores), mock.patch.object(dispatch, "LEAST_WORK", 0):
        trainer = Trainer(preset(flatten(fer_jax.load_config("fast")) | SMALL), samples, 7, 32)
    dispatcher, (rows, columns) = trainer.dispatcher, next(trainer.batches(np.arange(32), 1))
    state, _ = dispatcher.train(dispatcher.replicate(trainer.start()), dispatcher.load(rows, columns))
    return dispatcher.mesh.devices.shape, np.concatenate(jax.tree.leaves(state.variables), None).tolist()


@pytest.mark.slow
def test_many_cores_are_used_and_change_only_the_rounding():
    found = json.loads(subprocess.check_output([sys.executable, __file__]))
    assert found["fast"] == [1, 4, 4, 8, 8, 8, 16, 16, 16, 16, 16, 16]
    assert found["gap_svm"] == [1, 3, 4, 6, 6, 6, 12, 12, 12, 12, 12, 12]
    (_, alone), (shape, shared) = found["steps"]
    assert shape == [2, 4]  # two micro-batches, each over four devices
    np.testing.assert_allclose(shared, alone, atol=2e-5)


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 128)
    print(json.dumps({"fast": used("fast"), "gap_svm": used("gap_svm"), "steps": [first_step(1), first_step(6)]}))
