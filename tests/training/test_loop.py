import contextlib
import dataclasses
import shutil
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event, SessionLog

import fer_jax
from fer_jax import DivergedError
from fer_jax.runtime import devices
from fer_jax.training import dispatch, loop
from fer_jax.training.checkpoints import Checkpoints
from fer_jax.training.events import Events
from fer_jax.training.loop import Trainer

TRAIN, VALIDATION = np.arange(64), np.arange(64, 101)


@pytest.fixture(scope="module")
def samples():
    return fer_jax.load_dataset("synthetic", size=16, limit=101)["train"]


def without_times(history):
    return [{name: value for name, value in record.items() if name != "seconds"} for record in history]


def fail_in_epoch(monkeypatch, trainer, epoch, failure):
    whole = trainer.epoch
    monkeypatch.setattr(
        trainer,
        "epoch",
        lambda state, history, *rest: whole(failure(state) if len(history) + 1 == epoch else state, history, *rest),
    )


def interrupt(_):
    raise KeyboardInterrupt


def test_a_resumed_fit_equals_an_uninterrupted_one(tiny, samples, tmp_path, monkeypatch):
    """It is interrupted inside a sparse phase whose rates a scan chose, on a plateau schedule."""
    dsd = {"dsd__phases": "3D 9S", "dsd__scan": (0.3, 0.6), "dsd__tolerance": 0.99, "dsd__spare": ("conv1_1",)}
    plateau = {"train__schedule": "plateau", "train__patience": 1, "train__learning_rate": 1e-5}
    trainer = Trainer(tiny(**dsd, **plateau, train__epochs=6, train__checkpoint_seconds=1e6), samples, 7, 64)
    wanted, history = trainer.fit(TRAIN, VALIDATION, tmp_path / "whole")
    assert [record["sparsity"] for record in history] == pytest.approx([0] + [0.6] * 5, abs=1e-3)
    assert history[1]["scan"]["chosen"] == {"conv1_2/kernel": 0.6, "output/kernel": 0.6}
    assert history[-1]["rate"] < history[0]["rate"]
    assert np.mean(wanted["params"]["conv1_2"]["kernel"] == 0) == pytest.approx(0.6, abs=1e-3)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        fail_in_epoch(patch, trainer, 5, interrupt)
        trainer.fit(TRAIN, VALIDATION, tmp_path / "cut")
    assert (tmp_path / "cut/checkpoints/4").is_dir()
    got, resumed = trainer.fit(TRAIN, VALIDATION, tmp_path / "cut")
    jax.tree.map(np.testing.assert_array_equal, got, wanted)
    assert without_times(resumed)[2:] == without_times(history)[2:]


def test_a_finished_fit_is_read_back_without_compiling_its_step(tiny, samples, tmp_path, monkeypatch):
    wanted, _ = Trainer(tiny(), samples, 7, 64).fit(TRAIN, VALIDATION, tmp_path)
    again = Trainer(tiny(), samples, 7, 64)
    monkeypatch.setattr(again.dispatcher, "compile", None)
    jax.tree.map(np.testing.assert_array_equal, again.fit(TRAIN, VALIDATION, tmp_path)[0], wanted)


def test_a_damaged_last_checkpoint_gives_way_to_the_one_before(tmp_path):
    for epoch in 1, 2:
        Checkpoints(tmp_path).save({"weights": np.full(3, epoch)}, [{}] * epoch)
    for file in filter(Path.is_file, (tmp_path / "2/arrays").rglob("*")):
        file.write_bytes(b"")
    checkpoints = Checkpoints(tmp_path)
    arrays, history = checkpoints.restore({"weights": np.zeros(3, int)})
    assert (arrays["weights"].tolist(), len(history)) == ([1, 1, 1], 1)
    checkpoints.save({"weights": np.full(3, 5)}, [{}] * 2)
    assert Checkpoints(tmp_path).restore(arrays)[0]["weights"].tolist() == [5, 5, 5]


def test_a_checkpoint_whose_values_have_changed_counts_as_damaged(tmp_path):
    for folder, epoch, value in ("run", 1, 1), ("run", 2, 2), ("other", 2, 9):
        Checkpoints(tmp_path / folder).save({"weights": np.full(3, value)}, [{}] * epoch)
    shutil.rmtree(tmp_path / "run/2/arrays")
    (tmp_path / "other/2/arrays").rename(tmp_path / "run/2/arrays")
    assert Checkpoints(tmp_path / "run").restore({"weights": np.zeros(3, int)})[0]["weights"].tolist() == [1, 1, 1]


def test_a_full_disk_is_named_and_loses_no_checkpoint(tmp_path, monkeypatch):
    checkpoints, arrays = Checkpoints(tmp_path), {"weights": np.arange(3)}
    for epoch in 1, 2:
        checkpoints.save(arrays, [{}] * epoch)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(OSError, match=r"epoch 3 cannot be written .*the disk has less"):
        checkpoints.save(arrays, [{}] * 3)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1", "2"]


def test_events_hold_each_epochs_figures(tmp_path):
    with contextlib.closing(Events(tmp_path, 2)) as events:
        events.add({"epoch": 3, "loss": 0.5, "scan": {}})
        content, found = next(tmp_path.glob("events.out.tfevents.*")).read_bytes(), []
    while content:  # a TFRecord is a length, a checksum, the record, and a checksum
        length = int.from_bytes(content[:8], "little")
        found.append(Event.FromString(content[12 : 12 + length]))
        content = content[16 + length :]
    version, start, epoch = found
    assert version.file_version and (start.step, start.session_log.status, epoch.step) == (3, SessionLog.START, 3)
    assert [(value.tag, value.simple_value) for value in epoch.summary.value] == [("loss", 0.5)]


def test_a_non_finite_loss_stops_and_keeps_the_last_good_epoch(tiny, samples, tmp_path, monkeypatch):
    trainer = Trainer(tiny(train__checkpoint_seconds=1e6), samples, 7, 64)
    fail_in_epoch(
        monkeypatch, trainer, 3, lambda state: state.replace(params=jax.tree.map(lambda p: p * 1e30, state.params))
    )
    with pytest.raises(DivergedError, match=r"non-finite in epoch 3\. The checkpoint of epoch 2 is kept"):
        trainer.fit(TRAIN, VALIDATION, tmp_path)
    start = trainer.start()
    stored, history = Checkpoints(tmp_path / "checkpoints").restore({"state": start, "kept": start.variables})
    assert len(history) == 2 and stored["state"].step == 8
    assert all(np.abs(leaf).max() < 100 for leaf in jax.tree.leaves(stored["state"].params))


def test_a_fit_starts_from_the_weights_that_create_state_gives(tiny, samples):
    got = Trainer(tiny(), samples, 7, 64).start(TRAIN).params
    wanted = fer_jax.create_state(tiny(), 7, 4).params
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), got, wanted)


def test_validation_scores_every_sample_and_the_best_epoch_is_kept(tiny, samples, tmp_path):
    trainer = Trainer(tiny(train__profile=True), samples, 7, 64)
    variables, history = trainer.fit(TRAIN, VALIDATION, tmp_path)
    best = max(history, key=lambda record: record["validation_accuracy"])
    held_out, state = samples.take(VALIDATION), trainer.start().replace(**variables)
    metrics = jax.jit(fer_jax.eval_step)(state, {"image": held_out.images, "label": held_out.labels})
    assert metrics["loss"] == pytest.approx(best["validation_loss"], rel=1e-5)
    assert list(tmp_path.glob("events/plugins/profile/*/*.xplane.pb"))


def test_frozen_layers_computed_once_train_as_they_do_in_every_step(tiny, samples, tmp_path, monkeypatch):
    only_flips = {"augment__rotation": 0, "augment__zoom": 0, "augment__shift": 0}
    config = tiny(
        model__frozen=("conv",), train__keep="last", train__optimizer="sgd", train__learning_rate=0.1, **only_flips
    )
    cached = Trainer(config, samples, 7, 64)
    assert cached.recipe.frozen_output == "features"
    monkeypatch.setattr(loop, "create_recipe", lambda *_: dataclasses.replace(cached.recipe, frozen_output=None))
    wanted, _ = Trainer(config, samples, 7, 64).fit(TRAIN, VALIDATION, tmp_path / "plain")
    got, _ = cached.fit(TRAIN, VALIDATION, tmp_path / "cached")
    np.testing.assert_allclose(got["params"]["output"]["kernel"], wanted["params"]["output"]["kernel"], atol=1e-5)


@pytest.mark.slow
def test_the_accelerator_path_trains_the_same_network(tiny, samples, tmp_path, monkeypatch):
    """XLA's own convolution, with the data on the devices: all but the hardware."""
    config = tiny("fast", model__depths=(1,), train__epochs=2, train__micro_batch=None, train__optimizer="sgd")
    wanted, _ = Trainer(config, samples, 7, 64).fit(TRAIN, VALIDATION, tmp_path / "cpu")
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    monkeypatch.setattr(dispatch, "ACCELERATOR_PIXELS", 2**13)
    got, _ = Trainer(config, samples, 7, 64).fit(TRAIN, VALIDATION, tmp_path / "accelerator")
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), got, wanted)

    config.train.precision = "bfloat16"
    rounded, _ = Trainer(config, samples, 7, 64).fit(TRAIN, VALIDATION, tmp_path / "bfloat16")
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=0.05), rounded, wanted)
