import jax
import numpy as np
import pytest

import fer_jax
from fer_jax import models
from fer_jax.config import PRESETS, network_options
from fer_jax.models.network import multiply_adds


def built(preset, num_classes=7):
    config = fer_jax.load_config(preset)
    return models.build(config.model.name, num_classes, network_options(config))


@pytest.mark.parametrize(
    ("preset", "shape", "num_classes", "parameters", "width"),
    [
        ("gap_svm", (48, 48, 1), 7, 0.29e6, 128),
        ("lenet", (32, 32, 1), 10, 61_706, 84),
        ("vgg13", (64, 64, 1), 8, 8.76e6, 1024),
        ("vgg_f", (224, 224, 3), 1000, 60.8e6, 4096),
        ("vgg_face", (224, 224, 3), 1000, 138_357_544, 4096),
        ("resnet18", (224, 224, 3), 1000, 11_689_512, 512),
    ],
)
def test_sizes_are_the_published_ones(preset, shape, num_classes, parameters, width, monkeypatch):
    monkeypatch.setattr("fer_jax.kernels.tuned", lambda: False)
    network, x = built(preset, num_classes), np.zeros((1, *shape), np.float32)
    (_, named), variables = jax.eval_shape(network.init_with_output, jax.random.key(0), x)
    count = sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))
    assert count == (parameters if isinstance(parameters, int) else pytest.approx(parameters, rel=0.01))
    assert named["features"].shape == (1, width)


def test_the_small_cnn_costs_the_published_multiply_adds():
    assert multiply_adds(built("gap_svm"), (48, 48, 1)) == pytest.approx(85.6e6, rel=1e-3)


@pytest.mark.parametrize("preset", sorted({file.stem for file in PRESETS.glob("*.py")} - {"crop_cnn"}))
def test_every_face_preset_has_a_fer_plus_variant(preset):
    assert fer_jax.load_config(f"{preset}:ferplus").data.rule and not fer_jax.load_config(preset).data.rule
