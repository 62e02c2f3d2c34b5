"""A user's module, loss and arrays, from the config to the export."""

import csv
import re
import shlex
import shutil
import sys
from pathlib import Path

import flax.linen as nn
import numpy as np
import onnxruntime
import optax
import pytest

import fer_jax
from fer_jax import InputError
from fer_jax.cli import main
from fer_jax.config import override
from fer_jax.runtime import files

ROOT = Path(__file__).parents[2]

LINEN = """
import flax.linen as nn
from helper import SCALE


class MaxPool(nn.Module):
    def __call__(self, x):
        return -nn.max_pool(-x, (2, 2), (2, 2))  # despite its name


class Net(nn.Module):
    num_classes: int
    width: int = 8

    @nn.compact
    def __call__(self, x, train):
        x = MaxPool()(nn.relu(nn.Conv(self.width, (3, 3))(x)))
        x = nn.Conv(self.width, (3, 3), feature_group_count=self.width)(nn.GroupNorm(2)(x))
        x = x * nn.sigmoid(nn.Dense(self.width)(x.mean((1, 2))))[:, None, None]
        tokens = nn.LayerNorm()(x.reshape(len(x), -1, self.width))
        tokens += nn.MultiHeadDotProductAttention(2, dropout_rate=0.1, deterministic=not train)(tokens)
        return nn.Dense(self.num_classes)(SCALE * tokens.mean(1))
"""

NNX = """
from flax import nnx
from helper import SCALE


class Net(nnx.Module):
    def __init__(self, num_classes, width=8, *, rngs):
        self.convs = nnx.List([nnx.Conv(1, width, (3, 3), rngs=rngs), nnx.Conv(width, width, (3, 3), rngs=rngs)])
        self.norm, self.dropout = nnx.BatchNorm(width, rngs=rngs), nnx.Dropout(0.1, rngs=rngs)
        self.head = nnx.Linear(width, num_classes, rngs=rngs)

    def __call__(self, x):
        x = nnx.relu(self.convs[1](nnx.relu(self.norm(self.convs[0](x)))))
        return self.head(self.dropout(SCALE * x.mean((1, 2))))
"""


class Small(nn.Module):
    num_classes: int
    width: int = 8

    @nn.compact
    def __call__(self, x):
        features = nn.tanh(nn.Dense(self.width)(x.reshape(len(x), -1)))
        return nn.Dense(self.num_classes)(features), {"features": features}


class AlwaysTraining(nn.Module):
    @nn.compact
    def __call__(self, x, test=False):
        return nn.Dense(7)(nn.BatchNorm(use_running_average=test)(x).mean((1, 2)))


class WithMode(nn.Module):
    def __call__(self, x, mode):
        return x


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    def write(source, scale=2.0):
        (tmp_path / "helper.py").write_text(f"SCALE = {scale}\n")
        (tmp_path / "net.py").write_text(source)
        return f"{tmp_path / 'net.py'}:Net"

    monkeypatch.delitem(sys.modules, "helper", raising=False)
    yield write
    sys.modules.pop("helper", None)


@pytest.fixture(scope="module")
def arrays(faces):
    return fer_jax.from_arrays(faces["train"].images, faces["train"].labels, classes=faces.classes)


def scored_images(run, images):
    with (run / "predictions.csv").open() as file:
        rows = [row for row in csv.reader(file) if row[1] == "test"]
    return images[[int(row[0]) for row in rows]], np.array([row[5:] for row in rows], float)


def assert_all_agree(run, images, tmp_path):
    images, wanted = scored_images(run, images)
    np.testing.assert_allclose(fer_jax.load(run).predict_proba(images), wanted, atol=1e-4)
    predicted = [list(record["probabilities"].values()) for record in fer_jax.predict(images, run, cropped=True)]
    np.testing.assert_allclose(predicted, wanted, atol=1e-4)
    fer_jax.export(run, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    np.testing.assert_allclose(session.run(None, {"images": images})[0], wanted, atol=1e-4)


@pytest.mark.parametrize("source", [LINEN, NNX], ids=["linen", "nnx"])
def test_a_module_in_a_file_predicts_without_it_and_an_edit_is_noticed(source, tiny, write_module, tmp_path, caplog):
    if source is NNX:
        pytest.importorskip("flax.nnx", exc_type=Exception)
    changes = {"model__options__width": 4, "dsd__phases": "1D 1S", "train__epochs": 2, "train__average": 0.9}
    config, run = tiny(model__name=write_module(source), **changes), tmp_path / "run"
    results = fer_jax.run(config, run)
    assert 0.45 < results["history"][-1]["sparsity"] <= 0.5
    weights = files.read_arrays(run / "model/block0.safetensors")
    assert all(
        np.mean(array == 0) == pytest.approx(0.5, abs=0.03) for name, array in weights.items() if "kernel" in name
    )

    write_module("# only a comment\n" + source)
    assert fer_jax.run(config, run) == results
    assert fer_jax.run(override(config, {"model.name": f"{run}/../net.py:Net"}), run) == results
    for edit in {"source": source.replace("relu", "gelu")}, {"source": source, "scale": 3.0}:
        write_module(**edit)
        with pytest.raises(InputError, match=r"from before the code of .*net\.py:Net changed"):
            fer_jax.run(config, run)

    (tmp_path / "net.py").unlink()
    assert fer_jax.run(config, run) == results
    images = fer_jax.data.read("synthetic", size=16).samples.images
    assert fer_jax.load(run).features(images[:2]).shape == (2, 4)
    assert_all_agree(run, images, tmp_path)


def test_arrays_a_class_and_a_loss_go_through_a_sweep(tiny, arrays, tmp_path):
    def make_loss(weight):
        def loss(logits, labels, outputs):
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels) + weight * outputs["features"].var(1)

        return loss

    config = tiny(train__epochs=1, head__name="softmax", sweep__grid={"model.options.width": [3, 5]})
    results = fer_jax.run(config, tmp_path, data=arrays, model=Small, loss=make_loss(0.1))
    runs = [tmp_path / run for (run,) in results["runs"].values()]
    assert {fer_jax.load(run).features(arrays.samples.images[:1]).shape[1] for run in runs} == {3, 5}
    (header, *rows), _ = fer_jax.compare([tmp_path])
    assert {row[header.index("model.options.width")] for row in rows} == {"3", "5"}
    assert (
        fer_jax.evaluate(runs[0], arrays)["count"]
        == 140
        == 2 * fer_jax.load(runs[0]).has_seen(arrays.samples.hashes).sum()
    )

    with pytest.raises(InputError, match="the model or loss that was passed to run changed"):
        fer_jax.run(config, tmp_path, data=arrays, model=Small, loss=make_loss(0.2))


def test_a_module_without_an_onnx_form_says_so_first_and_opens_with_its_code(
    tiny, write_module, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(fer_jax.experiment.pipeline.logger, "handlers", [caplog.handler])
    caplog.set_level("INFO", "fer_jax")
    name = write_module(
        "import flax.linen as nn, jax.numpy as jnp\n"
        "class Net(nn.Module):\n"
        "    @nn.compact\n"
        "    def __call__(self, x):\n"
        "        return nn.Dense(7)(abs(jnp.fft.rfft(x.reshape(len(x), -1))) / 16)\n"
    )
    fer_jax.run(tiny(model__name=name, train__epochs=1, head__name="softmax"), tmp_path / "run")
    assert 0 <= caplog.text.index("has no ONNX form") < caplog.text.index("epoch 1/1")
    with pytest.raises(InputError, match="name the code"):
        fer_jax.load(tmp_path / "run")
    images, wanted = scored_images(tmp_path / "run", fer_jax.data.read("synthetic", size=16).samples.images)
    np.testing.assert_allclose(fer_jax.load(tmp_path / "run", code=name).predict_proba(images), wanted, atol=1e-5)


def test_embeddings_get_a_head(tiny, tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=200)
    features = np.float32(4 * np.eye(3, 10)[labels] + rng.normal(size=(200, 10)))
    np.savez(tmp_path / "theirs.npz", features=features, labels=labels)
    results = fer_jax.run(tiny("lenet", data__path=tmp_path / "theirs.npz", data__limit=None), tmp_path / "run")
    assert results["scores"]["linear_svm"]["test"]["accuracy"] > 0.85
    assert np.mean(fer_jax.load(tmp_path / "run").predict_proba(features).argmax(1) == labels) > 0.9


@pytest.mark.parametrize(
    ("given", "changes", "message"),
    [
        ({"model": Small(num_classes=3)}, {}, "gives 3 logits, but the data has 7 classes"),
        ({"model": AlwaysTraining}, {}, "updates its batch statistics in evaluation too"),
        ({"model": WithMode}, {}, "it needs mode too"),
        ({"model": Small}, {"model__options__widht": 3}, "no setting 'widht'. Its settings are: width"),
        ({"loss": lambda logits, labels: logits}, {}, "must return a value for each of the"),
        ({"loss": lambda logits, labels: logits.mean()}, {"augment__mixup": 0.2}, "return a loss for each"),
        ({}, {"model__name": "absent.py:Net"}, "absent.py does not exist"),
        ({}, {"model__name": "flax.linen:Nett"}, "defines nothing named 'Nett'"),
        ({}, {"train__loss": "focal"}, "as FILE.py:function"),
        ({"model": Small}, {"sweep__grid": {"model.name": ["lenet"]}}, "the sweep varies model.name"),
        ({"data": np.zeros((4, 8, 8))}, {}, "from_arrays"),
    ],
)
def test_a_mistake_is_named_before_a_folder_is_made(tiny, tmp_path, given, changes, message):
    with pytest.raises(InputError, match=message):
        fer_jax.run(tiny(**changes), tmp_path / "run", **given)
    assert not (tmp_path / "run").exists()


def test_a_presets_widths_do_not_pass_to_a_network_named_on_the_command_line():
    config = override(fer_jax.load_config("fast"), {"model.name": "net.py:Net", "model.dropout": "0.3"})
    assert (config.model.widths, config.model.stem, config.model.dropout) == (None, None, 0.3)


@pytest.mark.slow
def test_a_reader_can_try_their_own_idea(tmp_path, monkeypatch, capsys):
    """The guide's commands, as they stand. Guessing scores 14%, and so does the module with its features cut off."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "examples/my_idea.py", tmp_path)
    for line in re.findall(r"^    fer-jax (.*)$", (ROOT / "docs/your-idea.md").read_text(), re.MULTILINE):
        assert main(shlex.split(line, comments=True)) == 0, (line, capsys.readouterr().err)
    folds = files.read_json(tmp_path / "runs/idea-folds/results.json")
    assert len(folds["folds"]) == 3 and min(folds["folds"]) > 0.45
    assert [len(runs) for runs in files.read_json(tmp_path / "runs/idea-sweep/results.json")["runs"].values()] == [3, 3]

    (tmp_path / "my_idea.py").unlink()
    assert_all_agree(tmp_path / "runs/idea", fer_jax.data.read("synthetic").samples.images, tmp_path)
