from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import PartitionSpec as P

from fer_jax import InputError, create_state, eval_step, train_step
from fer_jax.training.accumulation import micro_batch_size

# SGD, because Adam would hide a gradient that is summed where it should be averaged.
SGD = {"train__optimizer": "sgd", "train__learning_rate": 0.1}
STILL = {"augment__flip": "none", "augment__rotation": 0, "augment__zoom": 0, "augment__shift": 0}


@pytest.fixture(scope="module")
def batch():
    """Noise, because in a flat patch it is rounding that decides which pixel a max pool takes."""
    rng = np.random.default_rng(0)
    return {"image": rng.integers(0, 256, (16, 16, 16, 1), np.uint8), "label": rng.integers(0, 7, 16)}


def assert_same(ours, theirs, tolerance=2e-5):
    jax.tree.map(partial(np.testing.assert_allclose, atol=tolerance), jax.device_get(ours), jax.device_get(theirs))


def under_pmap(state, batch):
    states = jax.tree.map(lambda array: np.stack([array] * 2), state)
    halves = jax.tree.map(lambda array: array.reshape(2, -1, *array.shape[1:]), batch)
    both = jax.device_get(jax.pmap(partial(train_step, axis_name="batch"), axis_name="batch")(states, halves))
    first, second = (jax.tree.map(lambda array, i=i: array[i], both) for i in (0, 1))
    assert_same(first, second, tolerance=0)
    return first


def under_shard_map(state, batch):
    mesh = jax.make_mesh((2,), ("data",), (jax.sharding.AxisType.Auto,))
    step = partial(train_step, axis_name="data")
    return jax.jit(jax.shard_map(step, mesh=mesh, in_specs=(P(), P("data")), out_specs=P()))(state, batch)


@pytest.mark.parametrize("spread", [under_pmap, under_shard_map])
@pytest.mark.parametrize("micro_batch", [None, 4])
def test_several_devices_give_one_devices_update(tiny, batch, spread, micro_batch):
    """With augmentation, dropout, batch normalisation and a sparse phase all at work."""
    shape = {"model__depths": (0,), "model__dropout": 0.3, "train__micro_batch": micro_batch}
    state = create_state(tiny("fast", **shape, **SGD, dsd__phases="1S", train__warmup=0), 7, 4)
    alone, metrics = jax.jit(train_step)(state, batch)
    assert np.abs(alone.params["output"]["kernel"] - state.params["output"]["kernel"]).max() > 1e-3
    assert_same(spread(state, batch), (alone, metrics))


def test_micro_batches_add_up_to_the_batch(tiny, batch):
    whole, parts = (create_state(tiny(**SGD, train__micro_batch=size), 7, 4) for size in (None, 4))
    assert_same(jax.jit(train_step)(parts, batch)[0].params, jax.jit(train_step)(whole, batch)[0].params)


@pytest.mark.parametrize("at_once", [2, 4])
def test_an_accelerators_step_is_the_cpus(tiny, batch, monkeypatch, at_once):
    """It runs micro-batches side by side, with XLA's operations, and each must keep its own statistics."""
    state = create_state(tiny("fast", **SGD, model__depths=(0,), train__micro_batch=4), 7, 4)
    on_cpu = jax.jit(train_step)(state, batch)
    monkeypatch.setattr("fer_jax.kernels.tuned", lambda: False)
    monkeypatch.setattr("fer_jax.training.step.PIXELS_AT_ONCE", at_once * 4 * state.recipe.inputs.network_size**2)
    assert_same(jax.jit(partial(train_step))(state, batch), on_cpu)


@pytest.mark.parametrize(
    ("batch_size", "wanted", "size"), [(256, 32, 32), (100, 32, 25), (101, 32, 101), (8, 32, 8), (24, None, 24)]
)
def test_the_micro_batch_divides_the_batch(batch_size, wanted, size):
    assert micro_batch_size(batch_size, wanted) == size


def test_a_users_module_and_loss_take_a_hand_worked_step(tiny, batch):
    class Linear(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(7, use_bias=False, name="only")(x.reshape(len(x), -1))

    def squared(logits, labels):
        return ((logits - jax.nn.one_hot(labels, 7)) ** 2).sum(-1)

    state = create_state(tiny(**SGD, **STILL), 7, 4, model=Linear(), loss=squared)
    after, metrics = jax.jit(train_step)(state, batch)

    x, kernel = ((batch["image"].reshape(16, -1) / 255 - 0.5) / 0.25, np.asarray(state.params["only"]["kernel"]))
    error = x @ kernel - np.eye(7)[batch["label"]]
    np.testing.assert_allclose(metrics["loss"], (error**2).sum(1).mean(), rtol=1e-4)
    np.testing.assert_allclose(after.params["only"]["kernel"], kernel - 0.1 * 2 * x.T @ error / 16, atol=1e-4)


def test_a_users_dropout_and_batch_norm_know_when_to_train(tiny, batch):
    class Noisy(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            x = nn.BatchNorm(use_running_average=not train, name="norm")(x.reshape(len(x), -1))
            return nn.Dense(7)(nn.Dropout(0.5, deterministic=not train)(x))

    state = create_state(tiny(), 7, 4, model=Noisy())
    after, _ = jax.jit(train_step)(state, batch)
    assert np.any(after.batch_stats["norm"]["mean"] != 0)
    two = {name: column[:2] for name, column in batch.items()}
    assert_same(eval_step(after, two)["logits"], eval_step(after, batch)["logits"][:2])


def test_soft_targets_and_weights_enter_the_loss(tiny, batch):
    state, rng = create_state(tiny(), 7, 4), np.random.default_rng(0)
    targets, weights = rng.dirichlet(np.ones(7), 16), rng.uniform(size=16)
    metrics = jax.jit(eval_step)(state, {**batch, "label": targets, "weight": weights})
    losses = optax.softmax_cross_entropy(metrics["logits"], targets)
    np.testing.assert_allclose(metrics["loss"], np.mean(losses * weights), rtol=1e-5)


def test_frozen_layers_have_no_optimiser_state_and_no_backward_pass(tiny, batch):
    state = create_state(tiny("fast", model__depths=(0,), model__frozen=("conv", "norm")), 7, 4)
    assert max(leaf.size for leaf in jax.tree.leaves(state.opt_state)) == state.params["output"]["kernel"].size
    lowered = jax.jit(train_step).lower(state, batch)
    assert "convolve_" in lowered.as_text() and "gradients_" not in lowered.as_text()
    after, _ = lowered.compile()(state, batch)
    assert_same((after.params["conv1"], after.batch_stats), (state.params["conv1"], state.batch_stats), tolerance=0)


def test_float_images_are_refused(tiny, batch):
    with pytest.raises(InputError, match="must be uint8"):
        train_step(create_state(tiny(), 7, 4), {**batch, "image": jnp.float32(batch["image"]) / 255})


def test_dense_l2_is_a_term_in_the_loss_of_dense_kernels_alone(tiny, batch):
    plain, penalised = (
        create_state(tiny("crop_cnn", **SGD, data__channels=1, model__hidden=(8,), train__dense_l2=l2), 7, 4)
        for l2 in (0, 0.5)
    )
    change = optax.tree.sub(*(jax.jit(train_step)(state, batch)[0].params for state in (penalised, plain)))
    np.testing.assert_allclose(change["fc1"]["kernel"], -0.1 * 0.5 * plain.params["fc1"]["kernel"], atol=1e-6)
    np.testing.assert_allclose(change["conv1"]["kernel"], 0, atol=1e-6)


def test_mixup_blends_labels_as_it_blends_images(tiny):
    """Black images are of class 0 and white ones of class 1, so a blend's grey is its share of class 1."""

    class Grey(nn.Module):
        @nn.compact
        def __call__(self, x):
            return x.mean((1, 2)) * 0.25 + 0.5 + self.param("unused", nn.initializers.zeros, ())

    def squared_gap(grey, labels):
        return (grey[:, 0] - labels) ** 2 - grey[:, 0] * (1 - grey[:, 0])  # zero on average over the right blend

    labels = np.arange(64) % 2
    batch = {"image": np.uint8(255 * labels)[:, None, None, None] * np.ones((16, 16, 1), np.uint8), "label": labels}
    config = tiny(**STILL, augment__mixup=0.5)
    assert jax.jit(train_step)(create_state(config, 2, 1, Grey(), squared_gap), batch)[1]["loss"] == pytest.approx(
        0, abs=1e-5
    )
    blended = create_state(config, 2, 1, Grey(), lambda grey, _: jnp.minimum(grey, 1 - grey)[:, 0])
    assert jax.jit(train_step)(blended, batch)[1]["loss"] == pytest.approx(1 / 6, abs=0.05)


def test_augmentation_has_faded_by_the_end_of_the_run(tiny, batch):
    def losses(**settings):
        state = create_state(tiny("gap_svm", **settings), 7, 4)
        step = jax.jit(train_step)
        return [float(step(state.replace(step=at), batch)[1]["loss"]) for at in (0, state.recipe.schedule.steps)]

    faded, still = losses(augment__flip="none", augment__mixup=0.5, augment__fade=0.5), losses(**STILL)
    assert faded[1] == pytest.approx(still[1], rel=1e-4) and faded[0] != pytest.approx(still[0], rel=1e-3)
