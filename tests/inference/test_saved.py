"""A saved model of a user's module works without the user's file."""

import dataclasses
import json

import jax
import numpy as np
import onnxruntime
import pytest

import fer_jax
from fer_jax import InputError
from fer_jax.data import from_arrays
from fer_jax.data.seen import Seen
from fer_jax.experiment.evaluate import evaluate
from fer_jax.features.extractor import EmbeddingsExtractor
from fer_jax.features.network import NetworkExtractor
from fer_jax.heads import fit_head
from fer_jax.inference.evaluation import write_features
from fer_jax.inference.explain import explanations
from fer_jax.inference.model import Model, load
from fer_jax.models.contract import Network
from fer_jax.models.inputs import Inputs
from fer_jax.models.stored import StoredNetwork, onnx_obstacle

RNG = np.random.default_rng(0)
IMAGES, CLASSES = RNG.integers(0, 256, (6, 16, 16, 3), np.uint8), ["a", "b", "c"]
INPUTS = Inputs(16, 3, 12, (0.4, 0.5, 0.6), (0.2, 0.3, 0.25), "cubic")

LINEN = """
import flax.linen as nn
import jax.numpy as jnp

class MaxPool(nn.Module):  # named like a layer, but another operation
    def __call__(self, x):
        return nn.avg_pool(x, (2, 2), (2, 2))

class Mixed(nn.Module):
    num_classes: int
    width: int = 4

    @nn.compact
    def __call__(self, x, train=False):
        x = nn.silu(nn.BatchNorm(not train)(nn.Conv(self.width, (3, 3))(x)))
        x = MaxPool()(nn.GroupNorm(2)(nn.Conv(self.width, (3, 3), feature_group_count=self.width)(x)))
        x = x * nn.sigmoid(nn.Dense(self.width)(nn.relu(nn.Dense(2)(x.mean((1, 2))))))[:, None, None]
        x = x.reshape(len(x), -1, self.width)
        x = x + nn.MultiHeadDotProductAttention(2, dropout_rate=0.1, deterministic=not train)(nn.LayerNorm()(x))
        return nn.Dense(self.num_classes)(nn.WeightNorm(nn.Dense(8))(x.mean(1)))

class Narrow(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x):
        self.variable("counts", "steps", jnp.zeros, (), jnp.int32)
        return nn.Dense(self.num_classes, param_dtype=jnp.bfloat16)(x.reshape(len(x), -1))

class Spectral(nn.Module):
    num_classes: int
    width: int = 4

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.num_classes)(nn.Dense(self.width)(abs(jnp.fft.fft2(x)).mean((1, 2))))

class Bypassed(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x):
        cells = nn.Conv(4, (4, 3), (4, 3))(x)
        features = jnp.concatenate([cells.mean((1, 2)), x.max((1, 2))], 1)
        return nn.Dense(self.num_classes, name="output")(features), {"feature_map": cells}

class Wide(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x):
        x = nn.Dense(512)(nn.LayerNorm()(nn.Dense(512)(x.reshape(len(x), -1)) / 8)) / 8
        return nn.Dense(self.num_classes)(x / 8)

class Corner(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.num_classes)(x[:, :1, -1:].reshape(len(x), -1)), {"feature_map": -x}
"""
NNX = """
from flax import nnx

class Net(nnx.Module):
    def __init__(self, num_classes, rngs):
        self.convs = nnx.List([nnx.Conv(3, 8, (3, 3), rngs=rngs), nnx.Conv(8, 8, (3, 3), 2, rngs=rngs)])
        self.norm, self.dropout = nnx.BatchNorm(8, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(2, 8, decode=False, rngs=rngs)
        self.output = nnx.Linear(8, num_classes, rngs=rngs)

    def __call__(self, x):
        x = nnx.gelu(self.norm(self.convs[1](self.convs[0](x)))).reshape(len(x), -1, 8)
        return self.output(self.dropout(self.attention(x).mean(1)))
"""


def model_of(network, inputs=INPUTS, views="mirror", precision="float32"):
    shapes = jax.eval_shape(lambda key: network.init(key, inputs.network_shape), jax.random.key(0))
    variables = jax.tree.map(lambda each: RNG.normal(0, 0.4, each.shape).astype(each.dtype), shapes)
    variables["batch_stats"] = jax.tree.map(lambda each: abs(each) + 0.5, variables["batch_stats"])
    block = NetworkExtractor(StoredNetwork(network, inputs, views, variables, Seen(), precision))
    return Model(CLASSES, inputs.size, inputs.channels, [block])


def users_model(folder, name, source=LINEN, options=None, **more):
    (folder / "idea.py").write_text(source)
    return model_of(Network(f"{folder}/idea.py:{name}", 3, options), **more)


def exported(run, **inputs):
    fer_jax.export(run, run / "out.onnx")
    return onnxruntime.InferenceSession(run / "out.onnx").run(None, inputs)[0]


@pytest.mark.parametrize("name", ["Mixed", "Net"])
def test_a_users_module_predicts_the_same_after_its_file_is_deleted(tmp_path, name):
    if name == "Net":
        pytest.importorskip("flax.nnx", exc_type=Exception)
    model = users_model(tmp_path, name, NNX if name == "Net" else LINEN)
    wanted = model.predict_proba(IMAGES)
    assert np.ptp(wanted, axis=0).max() > 1e-3  # or the images would not matter
    model.save(tmp_path / "model")
    (tmp_path / "idea.py").unlink()

    loaded = load(tmp_path)
    through_predict = [list(each["probabilities"].values()) for each in fer_jax.predict(IMAGES, tmp_path, cropped=True)]
    for found in loaded.predict_proba(IMAGES), through_predict, exported(tmp_path, images=IMAGES):
        np.testing.assert_allclose(found, wanted, atol=1e-5)
    np.testing.assert_allclose(loaded.features(IMAGES), model.features(IMAGES), atol=1e-5)
    assert loaded.predict_proba(IMAGES[:0]).shape == (0, 3)
    assert loaded.blocks[0].network.width == model.blocks[0].network.width == 8

    loaded.save(tmp_path / "again")  # as a fusion does with it
    np.testing.assert_allclose(load(tmp_path / "again").predict_proba(IMAGES), wanted, atol=1e-5)


def test_variables_of_any_collection_and_type_come_back_as_they_were(tmp_path):
    model = users_model(tmp_path, "Narrow")
    model.save(tmp_path / "model")
    before, after = model.blocks[0].network.variables, StoredNetwork.of_run(str(tmp_path)).variables
    assert jax.tree.structure(before) == jax.tree.structure(after)
    for one, other in zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=True):
        assert one.dtype == other.dtype and (one == other).all()
    np.testing.assert_allclose(load(tmp_path).predict_proba(IMAGES), model.predict_proba(IMAGES), atol=1e-4)


def test_an_int8_model_has_the_same_rounding_in_its_graph(tmp_path):
    model = users_model(tmp_path, "Wide", inputs=Inputs(16, 3, 16), precision="int8")
    model.save(tmp_path / "model")
    exact = NetworkExtractor(dataclasses.replace(model.blocks[0].network, precision="float32"))(IMAGES).features
    loaded, wanted = load(tmp_path), model.features(IMAGES)
    assert "MatMulInteger" in (node.op_type for node in loaded.blocks[0].network.graph.graph.node)
    assert np.abs(loaded.features(IMAGES) - wanted).mean() < np.abs(exact - wanted).mean() / 10


def test_a_module_without_an_onnx_form_is_saved_and_opens_only_with_its_code(tmp_path):
    model, ran = users_model(tmp_path, "Spectral", options={"width": 5}), tmp_path / "ran"
    assert "`fft`" in onnx_obstacle(model.blocks[0].network.network, INPUTS.network_shape)
    assert onnx_obstacle(Network(f"{tmp_path}/idea.py:Mixed", 3), INPUTS.network_shape) is None
    model.save(tmp_path / "model")
    (tmp_path / "idea.py").write_text(f"{LINEN}\nopen({str(ran)!r}, 'w').close()")

    for use in load, lambda run: fer_jax.export(run, run / "out.onnx"), lambda run: fer_jax.predict(IMAGES, run):
        with pytest.raises(InputError, match=r"`fft`.*code="):
            use(tmp_path)
    assert StoredNetwork.of_run(str(tmp_path)).variables["params"]["Dense_1"]["kernel"].shape == (3, 5)  # a warm start
    assert not ran.exists()

    opened = load(tmp_path, code=f"{tmp_path}/idea.py:Spectral")
    np.testing.assert_allclose(opened.predict_proba(IMAGES), model.predict_proba(IMAGES), atol=1e-6)
    assert np.shape(explanations(opened, IMAGES[:1])[0]["heat"]) == (8, 8)
    with pytest.raises(InputError, match="cannot be exported: it uses JAX's `fft`"):
        fer_jax.export(opened, tmp_path / "out.onnx")
    with pytest.raises(InputError, match="not the code that was trained"):
        load(tmp_path, code=f"{tmp_path}/idea.py:Mixed")


def test_a_stored_name_is_never_imported(tmp_path):
    users_model(tmp_path, "Corner").save(tmp_path / "model")
    path, ran = tmp_path / "model/block0.json", tmp_path / "ran"
    (tmp_path / "idea.py").write_text(f"{LINEN}\nopen({str(ran)!r}, 'w').close()")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"built_in": True}))
    with pytest.raises(InputError, match="not built in"):
        load(tmp_path)
    assert not ran.exists()


def test_the_map_is_ablated_while_what_passes_by_it_stays(tmp_path):
    model = users_model(tmp_path, "Bypassed", views="single")
    model.save(tmp_path / "model")
    stored, label = model.blocks[0].network, model.predict_proba(IMAGES[:1]).argmax()
    cells = stored.network.apply(stored.variables, INPUTS(IMAGES[:1]))[1]["feature_map"][0]
    kernel = stored.variables["params"]["output"]["kernel"][:4]
    wanted = np.maximum(cells @ (kernel[:, label] - kernel.mean(1)), 0)
    (found,) = explanations(load(tmp_path, in_jax=False), IMAGES[:1])
    assert wanted.shape == (3, 4)
    np.testing.assert_allclose(found["heat"], wanted / wanted.max(), atol=2e-3)


def test_the_image_is_occluded_if_the_features_do_not_come_from_the_map(tmp_path):
    model = users_model(tmp_path, "Corner", inputs=Inputs(16, 3, 16), views="single")
    heats = np.array([each["heat"] for each in explanations(model, IMAGES)])
    assert heats[:, 0, 7].max() == 1 and np.count_nonzero(heats.max(0)) == 1


def test_a_model_of_embeddings_saves_loads_evaluates_and_exports(tmp_path):
    labels = np.arange(60) % 3
    rows = np.float32(RNG.normal(size=(60, 5)) + 6 * np.eye(3, 5)[labels])
    data = from_arrays(rows, labels, groups=np.arange(60) // 2, classes=CLASSES)
    head = fit_head("linear_svm", rows[:30], labels[:30], rows[30:], labels[30:], num_classes=3)
    model = Model(CLASSES, 0, 0, [EmbeddingsExtractor(5, Seen.of(data.samples, np.arange(30)))], head)
    model.save(tmp_path / "model")

    score = evaluate(tmp_path, data)
    assert (score["accuracy"], score["seen"], score["unfamiliar"]) == (1, 30, None)
    np.testing.assert_allclose(exported(tmp_path, embeddings=rows), model.predict_proba(rows), atol=1e-5)
    write_features(model, data, tmp_path / "features.npz")
    assert len(set(np.load(tmp_path / "features.npz")["groups"])) == 30
    assert evaluate(model, tmp_path / "features.npz")["seen"] == 30
    with pytest.raises(InputError, match=r"shape \(samples, 5\)"):
        load(tmp_path).predict(IMAGES)
    with pytest.raises(InputError, match="holds images, but the model takes embeddings"):
        evaluate(model, from_arrays(IMAGES, labels[:6]))
