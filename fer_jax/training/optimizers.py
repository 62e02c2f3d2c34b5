"""The optimisers that a config can name."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import optax
from jax import Array

from fer_jax.training.muon import muon


def optimizer(
    name: str,
    factor: Array | float,
    *,
    learning_rate: float,
    muon_rate: float,
    momentum: float,
    weight_decay: float,
    dense_l2: float,
) -> optax.GradientTransformation:
    """The optimiser, at `factor` times its learning rates.

    `weight_decay` shrinks all kernels directly. `dense_l2` acts as a term `dense_l2 / 2 × Σw²` in the loss would,
    over the dense layers' kernels.
    """

    def descend(direction: optax.GradientTransformation) -> optax.GradientTransformation:
        penalty, decay = _add_weights(dense_l2, lambda w: w.ndim == 2), _add_weights(weight_decay, lambda w: w.ndim > 1)
        return optax.chain(penalty, direction, decay, optax.scale(-learning_rate * factor))

    if name == "muon":
        parts = {"muon": muon(muon_rate * factor, momentum), "adam": descend(optax.scale_by_adam())}
        return optax.partition(parts, _by_leaf(lambda array: "muon" if array.ndim == 4 else "adam"))
    directions = {
        "adam": optax.scale_by_adam(b1=momentum),
        "sgd": optax.trace(momentum),
        "rmsprop": optax.scale_by_rms(),
        "adagrad": optax.scale_by_rss(),
    }
    return descend(directions[name])


def _add_weights(share: float, chosen: Callable[[Array], bool]) -> optax.GradientTransformation:
    return optax.add_decayed_weights(share, _by_leaf(chosen)) if share else optax.identity()


def _by_leaf(label: Callable[[Array], Any]) -> Callable[[optax.Params], Any]:
    return functools.partial(jax.tree.map, label)
