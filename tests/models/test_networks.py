import jax
import numpy as np
import optax
import pytest

import fer_jax
from fer_jax.config import PRESETS, network_settings
from fer_jax.config.sweep import expand
from fer_jax.models.anatomy import Anatomy
from fer_jax.models.contract import Network
from fer_jax.models.frameworks import TrainingPass
from fer_jax.training.recipe import create_recipe


def built(preset, num_classes=7):
    config = fer_jax.load_config(preset)
    return Network(config.model.name, num_classes, network_settings(config))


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
def test_sizes_are_the_published_ones(preset, shape, num_classes, parameters, width):
    anatomy = Anatomy(built(preset, num_classes), shape)
    assert anatomy.weight_count == (parameters if isinstance(parameters, int) else pytest.approx(parameters, rel=0.01))
    assert (anatomy.feature_width, anatomy.output_layer) == (width, "output")


def test_vgg13_starts_near_the_loss_of_a_blind_guess():
    """With dropout on, as in training. From He's first weights it is several times that, and SGD then overshoots."""
    config, samples = fer_jax.load_config("vgg13"), fer_jax.load_dataset("synthetic", limit=14)["train"]
    state = fer_jax.create_state(config, 7, 1)

    @jax.jit
    def loss(variables):
        logits, *_ = state.recipe.forward(
            variables, state.recipe.inputs(samples.images), TrainingPass(jax.random.key(0))
        )
        return optax.softmax_cross_entropy_with_integer_labels(logits, samples.labels).mean()

    assert loss(state.variables) < 1.5 * np.log(7)


def test_the_small_cnn_costs_the_published_multiply_adds():
    assert Anatomy(built("gap_svm"), (48, 48, 1)).multiply_adds == pytest.approx(85.6e6, rel=1e-3)


@pytest.mark.parametrize("preset", sorted({file.stem for file in PRESETS.glob("*.py")} - {"crop_cnn"}))
def test_every_face_preset_has_a_fer_plus_variant(preset):
    assert fer_jax.load_config(f"{preset}:ferplus").data.rule and not fer_jax.load_config(preset).data.rule


def test_the_small_cnn_can_normalise_after_each_convolution():
    plain, normalised = (Anatomy(Network("gap_cnn", 7, {"batch_norm": on}), (48, 48, 1)) for on in (False, True))
    added = [array.size for path, array in normalised.parameters.items() if path not in plain.parameters]
    assert sum(added) == 2 * 2 * (32 + 64 + 128)  # a scale and a bias for each channel of two layers a block


@pytest.mark.parametrize("variants", ["imagenet", "vgg,imagenet", "imagenet,ferplus"])
def test_the_substitute_for_the_papers_fusion_needs_no_file(variants):
    _, *blocks = fer_jax.load_config(f"fusion:{variants}").fusion.blocks
    weights = [fer_jax.load_config(block).model.weights.partition("@")[0] for block in blocks]
    assert weights == ["hf:timm/vgg16.tv_in1k", "hf:timm/vgg16.tv_in1k", ""]


def test_dsd_and_its_control_differ_only_in_pruning():
    schedules = [create_recipe(seeds[0], 7, 10).schedule for _, seeds in expand(fer_jax.load_config("dsd"))]
    dense, pruned = ([float(each.factor(step, np.zeros(3))) for step in range(0, 400, 7)] for each in schedules)
    assert dense == pruned
    assert [[phase.sparse for phase in each.phases] for each in schedules] == [[False] * 3, [False, True, False]]
