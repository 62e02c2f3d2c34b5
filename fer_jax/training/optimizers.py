"""The optimisers that a config can name."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import optax
from jax import Array

from fer_jax.training.dsd import Sparsity, dsd
from fer_jax.training.muon import muon
from fer_jax.training.parameters import map_by_path


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """Called with the schedule's factor, it gives the Optax optimiser at that multiple of its learning rates.

    Devices along `axis_name` must give it the same gradients, and may share its work.
    """

    name: str
    learning_rate: float
    muon_rate: float
    momentum: float
    weight_decay: float  # shrinks all kernels directly
    dense_l2: float  # acts as a term `dense_l2 / 2 × Σw²` in the loss would, over the dense layers' kernels
    clip: float  # the largest norm of the whole gradient, or 0 for any
    kernels: Collection[str]  # the paths of the weights of convolutions and dense layers
    normalised: Collection[str]  # those of them whose size makes no difference to the network
    rates: Mapping[str, float]  # each parameter's factor
    dsd_phases: list[tuple[int, Sparsity]]  # empty, unless a phase is sparse

    def __call__(self, factor: Array | float, axis_name: Any = None) -> optax.GradientTransformation:
        plain = self._named(factor, axis_name)

        def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
            if self.clip:
                gradients, _ = optax.clip_by_global_norm(self.clip).update(gradients, optax.EmptyState())
            updates, state = plain.update(gradients, state, params)
            return map_by_path(lambda path, update: update * self.rates[path], updates), state

        whole = optax.GradientTransformation(plain.init, update)
        return dsd(whole, self.dsd_phases) if self.dsd_phases else whole

    def _named(self, factor: Array | float, axis_name: Any) -> optax.GradientTransformation:
        rate = self.learning_rate * factor

        def descend(direction: optax.GradientTransformation) -> optax.GradientTransformation:
            penalty = _add_weights(self.dense_l2, lambda path, array: path in self.kernels and array.ndim == 2)
            decay = _add_weights(self.weight_decay, lambda path, _: path in self.kernels)
            return optax.chain(penalty, direction, decay, optax.scale(-rate))

        def group(path: str, array: Array) -> str:
            return "muon" if path in self.kernels and array.ndim == 4 else "adam"

        if self.name == "muon":
            decay = self.weight_decay * rate
            for_convolutions = muon(self.muon_rate * factor, self.momentum, self.normalised, decay, axis_name)
            parts = {"muon": for_convolutions, "adam": descend(optax.scale_by_adam())}
            return optax.partition(parts, functools.partial(map_by_path, group))
        directions = {
            "adam": optax.scale_by_adam(b1=self.momentum),
            "sgd": optax.trace(self.momentum),
            "rmsprop": optax.scale_by_rms(),
            "adagrad": optax.scale_by_rss(),
        }
        return descend(directions[self.name])


def _add_weights(share: float, chosen: Callable[[str, Array], bool]) -> optax.GradientTransformation:
    return optax.add_decayed_weights(share, functools.partial(map_by_path, chosen)) if share else optax.identity()
