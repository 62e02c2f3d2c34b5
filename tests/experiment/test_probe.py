"""Runs on pretrained weights: a tiny CLIP, whose QuickGELU and heads cannot be told from its tensors."""

import json
import shutil

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

import fer_jax
from fer_jax.config import flatten, load_config, preset
from fer_jax.experiment.given import Given
from fer_jax.experiment.outcome import Seconds
from fer_jax.experiment.pipeline import prepare
from fer_jax.experiment.workers import Workers
from fer_jax.models import vit
from fer_jax.models.anatomy import Anatomy
from fer_jax.models.building import build
from fer_jax.models.contract import Network
from fer_jax.training.parameters import by_path

WIDTH = 16
IMAGES = np.random.default_rng(0).integers(112, 144, size=(60, 16, 16, 3), dtype=np.uint8)


def write_clip(folder, architecture="vit_tiny_patch8_clip_quickgelu_16"):
    shapes = {"cls_token": (1, 1, WIDTH), "pos_embed": (1, 5, WIDTH), "patch_embed.proj.weight": (WIDTH, 3, 8, 8)}
    weights = dict.fromkeys(["norm_pre", "norm"], (WIDTH,))
    factors = {"attn.qkv": (3, 1), "attn.proj": (1, 1), "mlp.fc1": (4, 1), "mlp.fc2": (1, 4)}
    for block in "blocks.0", "blocks.1":
        weights |= {f"{block}.norm1": (WIDTH,), f"{block}.norm2": (WIDTH,)}
        weights |= {f"{block}.{name}": (rows * WIDTH, columns * WIDTH) for name, (rows, columns) in factors.items()}
    for name, shape in weights.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    rng, inputs = np.random.default_rng(0), {"input_size": [3, 16, 16], "mean": [0.5] * 3, "std": [0.25] * 3}
    save_file({name: rng.normal(0, 0.3, shape).astype("f") for name, shape in shapes.items()}, folder / "w.safetensors")
    (folder / "config.json").write_text(json.dumps({"architecture": architecture, "pretrained_cfg": inputs}))
    return folder / "w.safetensors"


def probe(weights, name="probe", **changes):
    small = {"data.size": 16, "data.channels": 3, "model.size": 16, "model.precision": "float32"}
    changes = {field.replace("__", "."): value for field, value in changes.items()}
    return preset(flatten(load_config(name)) | small | {"model.weights": weights} | changes)


def labelled(classes, splits=None):
    return fer_jax.from_arrays(IMAGES, np.arange(len(IMAGES)) % classes, splits=splits)


@pytest.fixture(autouse=True)
def tiny_vit(monkeypatch, tmp_path):
    monkeypatch.setitem(vit.SIZES, "tiny", {"width": WIDTH, "depth": 2, "heads": 2})
    monkeypatch.setenv("FER_JAX_CACHE", str(tmp_path / "cache"))


def test_a_run_passes_on_its_network_with_its_weights(tmp_path):
    first, copy = tmp_path / "first", f"{shutil.copy(vit.__file__, tmp_path)}:ViT"
    fer_jax.run(probe(write_clip(tmp_path), model__options__drop_path=0.3), first, data=labelled(2))
    wanted = fer_jax.load(first).features(IMAGES[:2])
    for name in "vit", "convnext", copy:
        built = build(probe(first, model__name=name), 3)
        variables = built.pretrained_variables()
        variables["params"]["output"] = {"kernel": np.zeros((WIDTH, 3), "f"), "bias": np.zeros(3, "f")}
        features = jax.jit(built.network.apply)(variables, built.inputs(IMAGES[:2]))[1]["features"]
        np.testing.assert_allclose(features, wanted, atol=1e-4)
        assert built.network.module.drop_path == 0


def test_finetune_trains_the_top_alone_and_flags_unfamiliar_images(tmp_path):
    config = probe(write_clip(tmp_path), "finetune:dsd", model__trained_layers=3, dsd__phases="1D 1S", train__epochs=2)
    assert prepared(config, tmp_path).sources["vit"].trainer.recipe.frozen_output == "block01"
    splits = np.repeat(["train", "validation", "test"], [32, 24, 4])  # fewer validation images give a wide threshold
    fer_jax.run(config, tmp_path / "run", data=labelled(2, splits))
    model, before = fer_jax.load(tmp_path / "run"), by_path(build(config, 2).pretrained_variables()["params"])
    after = by_path(model.blocks[0].network.variables["params"])
    assert {path.split("/")[0] for path in before if (before[path] != after[path]).any()} == {"block02", "norm"}
    assert np.mean(after["block02/mlp/fc1/kernel"] == 0) == pytest.approx(0.3, abs=0.01)
    assert model.unfamiliar(IMAGES).mean() < 0.1
    assert model.unfamiliar(np.zeros_like(IMAGES[:1])).all()


def test_the_leaves_fixed_gamma_is_a_half_over_the_features_width():
    config = load_config("probe:leaves")
    width = Anatomy(Network(config.model.name, 2, {}, config.model.features), (32, 32, 3)).feature_width
    assert config.head.gamma[0] * width == pytest.approx(0.5)


def test_cached_features_serve_another_number_of_classes(tmp_path, monkeypatch):
    extract, counts, weights = Workers.extract, [], write_clip(tmp_path)
    monkeypatch.setattr(Workers, "extract", lambda *arguments: counts.append(len(arguments[-1])) or extract(*arguments))
    fer_jax.run(probe(weights, data__limit=20), tmp_path / "two", data=labelled(2))
    fer_jax.run(probe(weights), tmp_path / "three", data=labelled(3))
    assert sum(counts) == len(IMAGES)


def prepared(config, tmp_path):
    return prepare(config, tmp_path / "run", Given(data=labelled(2)), Seconds())[0]


def test_the_same_tensors_in_another_network_do_not_share_cached_features(tmp_path):
    def identity(architecture):
        return prepared(probe(write_clip(tmp_path, architecture)), tmp_path).sources["vit"].identity()

    assert identity("vit_tiny_patch8_clip_16") != identity("vit_tiny_patch8_clip_quickgelu_16")


@pytest.mark.parametrize(
    ("changes", "note"),
    [
        ({"data__size": 8}, "kept at 8 pixels in colour, but the network takes 16 in colour"),
        ({"data__channels": 1}, "kept at 16 pixels in grey"),
        ({}, ""),
    ],
)
def test_a_run_says_if_it_keeps_less_of_the_images_than_the_weights_take(tmp_path, changes, note):
    notes = [each for each in prepared(probe(write_clip(tmp_path), **changes), tmp_path).notes if "kept at" in each]
    assert [note in each for each in notes] == [True] * bool(note)
