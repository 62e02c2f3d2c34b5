import csv
from types import SimpleNamespace

import numpy as np
import pytest

import fer_jax
from fer_jax import InputError
from fer_jax.config import flatten, override
from fer_jax.data.seen import Seen
from fer_jax.experiment.blocks import Block
from fer_jax.experiment.feature_sources import NetworkSource, WordsSource
from fer_jax.experiment.fusion import _trained_it
from fer_jax.experiment.leaks import Leaks
from fer_jax.models.building import choose_network
from fer_jax.report.text import describe_run

FEW_WORDS = {"words__grids": (1, 2), "words__n_words": (60, 40)}


@pytest.fixture
def fusion(tiny, finished):
    def make(*blocks, **changes):
        data = {"data__path": finished.config.data.path, "data__limit": None, "data__size": 48}
        return tiny("fusion:local", **data | FEW_WORDS | {"fusion__blocks": blocks} | changes)

    return make


@pytest.mark.slow
def test_a_fused_model_saves_loads_and_is_never_fitted_twice(fusion, finished, faces, tmp_path, monkeypatch):
    results = fer_jax.run(fusion("words", "gap_svm", str(finished.folder)), tmp_path / "all")
    assert list(results["blocks"]) == ["words", "gap_svm", str(finished.folder)]
    assert "all fused" in describe_run(results)

    model = fer_jax.load(tmp_path / "all")
    with (tmp_path / "all/predictions.csv").open() as file:
        wanted = [[float(row[name]) for name in model.classes] for row in csv.DictReader(file)]
    np.testing.assert_allclose(model.predict_proba(faces["test"].images), wanted[140:], atol=2e-3)
    features = model.features(faces["test"].images[:2])
    assert features.shape == (2, 60 + 4 * 40 + 16 + 16)
    np.testing.assert_allclose(features.power(2).sum(1), 3, rtol=1e-5)

    for block in NetworkSource, WordsSource:
        monkeypatch.setattr(block, "fit", lambda *_: pytest.fail("a cached block was fitted again"))
    alone = fer_jax.run(fusion("gap_svm", head__name="linear_svm", head__compare=()), tmp_path / "subset")
    assert alone["scores"]["linear_svm"] == results["blocks"]["gap_svm"]["linear_svm"]


def test_a_given_run_takes_the_place_of_its_network(fusion, finished, tmp_path, monkeypatch):
    monkeypatch.setattr(NetworkSource, "fit", lambda *_: pytest.fail("the given run was not used"))
    fer_jax.run(fusion("gap_svm", fusion__runs=(finished.folder,), head__compare=("linear_svm",)), tmp_path)
    assert len(fer_jax.load(tmp_path).blocks) == 1


@pytest.mark.parametrize(("change", "same"), [({"model.init_scale": "2"}, True), ({"model.hidden": "8"}, False)])
def test_a_run_with_other_first_weights_still_trained_the_blocks_network(change, same):
    config = fer_jax.load_config("vgg13")
    stored = SimpleNamespace(network=choose_network(override(config, change), 7))
    assert _trained_it("run", stored, Block("vgg13"), config, 7) == same


def test_a_block_that_trained_on_the_test_split_is_refused(fusion, finished, tmp_path):
    for config in fusion("words", str(finished.folder)), fusion("gap_svm", model__weights=finished.folder):
        config.data.protocol = "paper_split"
        with pytest.raises(InputError, match=r"trained on .*\d+ test images of this run"):
            fer_jax.run(config, tmp_path / "run")


@pytest.mark.parametrize(
    ("blocks", "changes", "message"),
    [
        (["bovw"], {}, "bovw is not one network"),
        (["crop_cnn"], {}, "--config.data.size=128 --config.data.channels=3"),
        (["words"], {"words__grids": (1,)}, "one number a level"),
        (["words"], {"head__name": "svm"}, "the heads for fused blocks"),
        (["words"], {"model__name": "fast"}, "start from the preset fusion"),
    ],
)
def test_a_bad_fusion_is_refused_before_a_folder_is_made(fusion, tmp_path, blocks, changes, message):
    with pytest.raises(InputError, match=message):
        fer_jax.run(fusion(*blocks, **changes), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_block_keeps_all_that_the_fusion_does_not_set():
    config = override(fer_jax.load_config("bovw"), {"train.learning_rate": "0.001", "dsd.phases": ""})
    wanted = flatten(fer_jax.load_config("resnet18")) | {"train.learning_rate": 0.001, "dsd.phases": ""}
    assert flatten(Block("resnet18", config_name="resnet18").config(config)) == wanted


def test_the_datas_own_repeats_are_no_leak(faces):
    samples = faces["train"].take([0, 1, 2, 0, 3])
    source = fer_jax.data.Source("", "", [], samples)
    partition = fer_jax.data.Partition(np.array([0, 1]), np.array([2]), np.array([3, 4]))
    assert not Leaks.find(Seen.of(samples, [0, 1]), source, [partition])
    assert (
        str(Leaks.find(Seen.of(samples, range(5)), source, [partition])) == "1 validation and 1 test images of this run"
    )
