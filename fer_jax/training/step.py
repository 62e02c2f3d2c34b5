"""One pure step of training, and one of evaluation. Both run as they are under jit, pmap and shard_map."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from fer_jax import kernels
from fer_jax.errors import InputError
from fer_jax.kernels.fence import fenced
from fer_jax.models.contract import Outputs
from fer_jax.models.frameworks import TrainingPass
from fer_jax.models.sample_keys import joined_key
from fer_jax.runtime import devices
from fer_jax.training.accumulation import accumulated_mean, mean_over_devices, micro_batch_size, vectorised_mean
from fer_jax.training.dsd import DSDState, masked
from fer_jax.training.losses import Loss
from fer_jax.training.parameters import Tree, merge, split
from fer_jax.training.state import TrainState

Batch = Mapping[str, Any]
Metrics = dict[str, Array]

PIXELS_AT_ONCE = 2**21  # of network input: micro-batches run side by side up to this, to fill a GPU or TPU


def train_step(state: TrainState, batch: Batch, axis_name: Any = None) -> tuple[TrainState, Metrics]:
    """Augments the batch, and updates the state by its gradient. Returns `loss`, `accuracy` and `rate` too.

    The batch holds uint8 NHWC `image` and `label`, as class indices or distributions. It may hold each sample's
    `weight` in the loss, and its `index` in the data set, by which flips alternate from epoch to epoch.
    Where devices share a batch, `axis_name` names their axis, and the update is that of the whole batch.
    """
    _check(state, batch)
    recipe, count = state.recipe, len(batch["label"])
    first, total = (
        (jax.lax.axis_index(axis_name) * count, jax.lax.axis_size(axis_name) * count) if axis_name else (0, count)
    )
    samples = {**batch, "key": jax.vmap(jax.random.fold_in, (None, 0))(_step_key(state), first + jnp.arange(count))}

    # Batch statistics are those of one micro-batch, so devices need to share them only if they share it.
    size = micro_batch_size(total, recipe.micro_batch)
    size, shared_axis = (size, None) if count % size == 0 else (count, _sharing(axis_name, size / count))
    trained, frozen = split(state.params, recipe.frozen)
    own = devices.vary(trained, *jax.tree.leaves(axis_name))
    parts, pixels = count // size, size * recipe.inputs.network_size**2
    at_once = 1 if kernels.tuned() else devices.largest_divisor(parts, PIXELS_AT_ONCE // pixels)

    def loss(trained: Tree, part: Batch) -> tuple[Array, Any]:
        return vectorised_mean(lambda each: _loss(merge(frozen, trained), each, state, shared_axis), part, at_once)

    with kernels.exact_products(recipe.precision):
        outcome = accumulated_mean(functools.partial(jax.grad(loss, has_aux=True), own), samples, parts // at_once)
    gradients, (metrics, drift) = mean_over_devices(outcome, axis_name)
    # Averaging the change, and not the new value, leaves frozen statistics exact.
    statistics = jax.tree.map(lambda old, change: (old + change).astype(old.dtype), _statistics(state), drift)

    factor = recipe.schedule.factor(state.step, state.drops)
    updates, opt_state = recipe.optimizer(factor, axis_name).update(gradients, state.opt_state, trained)
    trained = optax.apply_updates(trained, updates)
    average = _moving_average(state, {"params": trained, **statistics}, opt_state) if recipe.average else {}
    state = state.with_variables({"params": merge(frozen, trained), **statistics})
    return state.replace(step=state.step + 1, opt_state=opt_state, average=average), {**metrics, "rate": factor}


def eval_step(state: TrainState, batch: Batch, axis_name: Any = None) -> Metrics:
    """The `loss` and `accuracy` on a batch without augmentation, and each sample's `logits`."""
    _check(state, batch)
    recipe = state.recipe
    logits, outputs, _ = recipe.forward(state.averaged_variables, recipe.inputs(batch["image"]))
    metrics = _metrics(recipe.loss, logits, outputs, [(jnp.asarray(batch["label"]), batch.get("weight", 1))])
    return {**mean_over_devices(metrics, axis_name), "logits": logits}


def _sharing(axis_name: Any, devices_needed: float) -> Any:
    """The axis along which one micro-batch is spread: the last of several if it has that length, or else all."""
    last = axis_name[-1] if isinstance(axis_name, tuple) else axis_name
    return last if jax.lax.axis_size(last) == devices_needed else axis_name


def _loss(params: Tree, samples: Batch, state: TrainState, axis_name: Any) -> tuple[Array, Any]:
    """The loss of one micro-batch, with its metrics and the change of the running statistics."""
    recipe, augmentation, keys = state.recipe, state.recipe.augmentation, samples["key"]
    visits = samples["index"] + state.step // recipe.schedule.steps_per_epoch if "index" in samples else None
    strength = augmentation.strength(state.step / max(recipe.schedule.steps, 1))
    if past_frozen := "frozen_output" in samples:  # the trainer's stand-in for images, with an entry for each flip
        mirrored = jax.vmap(augmentation.mirrors)(keys, visits).astype(int)
        x = samples["frozen_output"][jnp.arange(len(keys)), mirrored]
    else:
        turns = samples.get("quarter_turns", jnp.zeros(len(keys)))
        augment = functools.partial(augmentation, recipe.inputs, strength=strength)
        x = jax.vmap(augment)(samples["image"], keys, visits, turns)

    labels, weights = jnp.asarray(samples["label"]), samples.get("weight", jnp.ones(len(keys)))
    targets = [(labels, weights)]
    if augmentation.mixup:
        x, partners, shares = augmentation.mix(fenced(x), keys, strength)
        targets = [(labels, weights * (1 - shares)), (labels[partners], weights[partners] * shares)]
    training = TrainingPass(joined_key(_step_key(state), keys), axis_name, recipe.frozen)
    logits, outputs, statistics = recipe.forward(state.variables | {"params": params}, x, training, past_frozen)
    metrics = _metrics(recipe.loss, logits, outputs, targets)
    drift = jax.tree.map(lambda new, old: jnp.float32(new) - old, statistics, _statistics(state))
    return metrics["loss"], (metrics, drift)


def _metrics(loss: Loss, logits: Array, outputs: Outputs, targets: list[tuple[Array, Any]]) -> Metrics:
    """The loss over all pairs of (labels, weights), and the accuracy on the first."""
    total = jnp.array([loss(logits, labels, outputs, weights) for labels, weights in targets]).sum()
    labels = targets[0][0]
    return {
        "loss": total,
        "accuracy": jnp.mean(logits.argmax(-1) == (labels.argmax(-1) if labels.ndim > 1 else labels)),
    }


def _moving_average(state: TrainState, variables: Tree, opt_state: Any) -> Tree:
    """The decay starts low, so that the first weights are soon forgotten. Pruned weights are zero here too."""
    decay = jnp.minimum(state.recipe.average, state.step / (state.step + 9))

    def blend(old: Array, new: Array) -> Array:
        return (new + decay * (old - new)).astype(new.dtype) if jnp.issubdtype(new.dtype, jnp.floating) else new

    average = jax.tree.map(blend, state.average, variables)
    return average | {"params": masked(average["params"], opt_state)} if isinstance(opt_state, DSDState) else average


def _step_key(state: TrainState) -> Array:
    return jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step)


def _statistics(state: TrainState) -> Tree:
    """All the variables that change without a gradient."""
    return {"batch_stats": state.batch_stats, **state.collections}


def _check(state: TrainState, batch: Batch) -> None:
    if "frozen_output" in batch:
        return
    recipe, images, labels = state.recipe, batch["image"], batch["label"]
    if images.dtype != jnp.uint8 or images.ndim != 4 or images.shape[3] != recipe.inputs.channels:
        raise InputError(
            f'batch["image"] must be uint8 of shape (batch, height, width, {recipe.inputs.channels}), '
            f"not {images.dtype} of shape {images.shape}: the step scales and normalises the pixels itself"
        )
    if not recipe.loss.is_cross_entropy:  # a user's loss says itself what a label is
        return
    classes = recipe.model.anatomy.logit_width
    if np.shape(labels) not in [(len(images),), (len(images), classes)]:
        raise InputError(
            f'batch["label"] must hold a class index or {classes} shares for each of the {len(images)} images, '
            f"not an array of shape {np.shape(labels)}"
        )
    weights = batch.get("weight", 1)
    if np.ndim(labels) == 1 and not any(isinstance(each, jax.core.Tracer) for each in (labels, weights)):
        wrong = np.asarray(labels)[~np.isin(labels, range(classes)) & (np.asarray(weights) != 0)]
        if len(wrong):  # under jit the values are unknown, and the loss is NaN instead
            raise InputError(f'batch["label"] holds {wrong[0]}, but the classes are 0 to {classes - 1}')
