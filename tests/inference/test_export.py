import dataclasses
import functools
import json

import jax
import numpy as np
import onnx
import onnxruntime
import pytest

import fer_jax
from fer_jax import InputError
from fer_jax.data.seen import Seen
from fer_jax.experiment.evaluate import evaluate
from fer_jax.features.network import NetworkExtractor
from fer_jax.heads import Combiner, fit_head, fit_novelty_detector
from fer_jax.inference.explain import explanations
from fer_jax.inference.model import Model, Weighted, load
from fer_jax.models.contract import Network
from fer_jax.models.inputs import Inputs
from fer_jax.models.stored import StoredNetwork

RNG = np.random.default_rng(0)
IMAGES, LABELS = RNG.integers(0, 256, (60, 20, 20, 1), np.uint8), RNG.choice([0, 1, 3], 60)
RGB = {"mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.25)}
NETWORKS = {
    "gap_cnn": ({"widths": (8, 8)}, Inputs(20, 1, 20), "single"),
    "lenet": ({}, Inputs(20, 1, 20), "mirror"),
    "fast": ({"widths": (8,), "depths": (1,)}, Inputs(20, 1, 16), "ten"),
    "vgg": ({"widths": (8, 8), "depths": (1, 1), "hidden": (12,)}, Inputs(20, 1, 24, **RGB), "single"),
    "vgg_f": ({"hidden": (12,)}, Inputs(20, 1, 96, RGB["mean"], (1 / 255,) * 3), "single"),
    "resnet": ({"widths": (8, 16), "depths": (1, 1)}, Inputs(20, 1, 33, **RGB), "mirror"),
    "crop_cnn": ({"widths": (8, 8, 8), "hidden": (12,)}, Inputs(20, 1, 20), "single"),
}
HEADS = "svm", "linear_svm", "kernel_ridge", "weighted"


@pytest.fixture(autouse=True)
def _without_code_generation(monkeypatch):
    monkeypatch.setenv("FER_JAX_KERNELS", "xla")


@functools.cache
def network(name):
    options, inputs, views = NETWORKS[name]
    built = Network(name, 4, options)
    shapes = jax.eval_shape(lambda key: built.init(key, inputs.network_shape), jax.random.key(0))

    def draw(path, array):
        if array.ndim == 1:
            return np.float32(RNG.uniform(0.3, 0.9, array.shape) * ([2, 1e-3, 1] if path[-1].key == "constants" else 1))
        return np.float32(RNG.normal(size=array.shape) / np.sqrt(array.size / array.shape[-1]))

    return NetworkExtractor(StoredNetwork(built, inputs, views, jax.tree.map_with_path(draw, shapes), Seen()))


def model_of(names, head=None):
    blocks = [network(name) for name in names]
    if head == "weighted":
        heads = [None, model_of(names[1:], "kernel_ridge").head]
        return Model(list("abcd"), 20, 1, blocks, Weighted(heads, Combiner([0.4, 0.8])))
    features = head and [block(IMAGES).features for block in blocks]
    return Model(
        list("abcd"), 20, 1, blocks, head and fit_head(head, features, LABELS, features, LABELS, num_classes=4)
    )


@pytest.mark.parametrize(
    ("names", "head"),
    [*(([name], None) for name in NETWORKS), *((["gap_cnn", "fast"], head) for head in HEADS)],
)
def test_onnx_runtime_gives_the_models_probabilities(tmp_path, names, head):
    model = model_of(names, head)
    model.save(tmp_path / "model")
    fer_jax.export(tmp_path, tmp_path / "out.onnx")
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "out.onnx")
    wanted = model.predict_proba(IMAGES[:5])
    assert np.ptp(wanted, axis=0).max() > 2e-4  # or the images would not matter
    np.testing.assert_allclose(session.run(None, {"images": IMAGES[:5]})[0], wanted, atol=2e-5)
    np.testing.assert_allclose(load(tmp_path, in_jax=False).predict_proba(IMAGES[:5]), wanted, atol=2e-5)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == model.classes


def test_a_local_svm_is_refused_with_the_reason(tmp_path):
    model_of(["gap_cnn"], "local_svm").save(tmp_path / "model")
    with pytest.raises(InputError, match="fitted anew for each image"):
        fer_jax.export(tmp_path, tmp_path / "out.onnx")
    assert not (tmp_path / "out.onnx").exists()


def test_a_weighted_fusion_is_explained():
    (found,) = explanations(model_of(["gap_cnn", "fast"], "weighted"), IMAGES[:1])
    assert np.shape(found["heat"]) == (5, 5) and np.max(found["heat"]) == 1


def test_a_saved_model_tells_unfamiliar_images_in_jax_and_from_its_graph(tmp_path):
    model, white = model_of(["gap_cnn"]), np.full((3, 20, 20, 1), 255, np.uint8)
    assert model.unfamiliar(white) is None
    features = model.features(IMAGES)
    dataclasses.replace(model, novelty=fit_novelty_detector(features[:40], LABELS[:40], features[40:])).save(tmp_path)
    mixed = np.concatenate([IMAGES[:9], white])
    for in_jax in True, False:
        probabilities, unfamiliar = load(tmp_path, in_jax=in_jax).assess(mixed)
        assert unfamiliar.tolist() == [False] * 9 + [True] * 3
        np.testing.assert_allclose(probabilities, model.predict_proba(mixed), atol=2e-5)
    assert evaluate(tmp_path, fer_jax.from_arrays(mixed, ["a", "b"] * 6))["unfamiliar"] == 0.25
