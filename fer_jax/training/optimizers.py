"""The optimisers that a config can name."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import optax
from jax import Array

from fer_jax.training.muon import muon


def optimizer(
    name: str, factor: Array | float, *, learning_rate: float, muon_rate: float, momentum: float, weight_decay: float
) -> optax.GradientTransformation:
    """The optimiser, at `factor` times its learning rates. Weight decay is decoupled, and spares biases and scales."""

    def descend(direction: optax.GradientTransformation) -> optax.GradientTransformation:
        decay = (
            [optax.add_decayed_weights(weight_decay, _by_leaf(lambda array: array.ndim > 1))] if weight_decay else []
        )
        return optax.chain(direction, *decay, optax.scale(-learning_rate * factor))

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


def _by_leaf(label: Callable[[Array], Any]) -> Callable[[optax.Params], Any]:
    return functools.partial(jax.tree.map, label)
