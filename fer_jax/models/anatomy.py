"""A network's layers, sizes and cost on images of one shape, found by tracing it. Nothing is computed."""

import functools
import re
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict
from jax.extend.core import Var

from fer_jax import tracing
from fer_jax.errors import InputError
from fer_jax.models import structure
from fer_jax.models.contract import Network
from fer_jax.models.frameworks import TrainingPass


class Anatomy:
    """A network's summary. Parameters are known by path, such as `block01/attention/kernel`."""

    def __init__(self, network: Network, shape: tuple[int, ...]) -> None:
        self.network, self.shape = network, shape
        too_small = InputError(f"the images are too small for {network.name}: nothing is left of {shape[0]} pixels")
        try:
            self.variables = jax.eval_shape(functools.partial(network.init, shape=shape), jax.random.key(0))
        except ZeroDivisionError as error:  # from the initialiser of a layer without inputs
            raise too_small from error
        self.parameters: dict[str, Any] = flatten_dict(self.variables["params"], sep="/")
        self._evaluation = self._trace()
        if any(0 in getattr(each.aval, "shape", ()) for step in self._evaluation.jaxpr.eqns for each in step.outvars):
            raise too_small

    @property
    def weight_count(self) -> int:
        return sum(array.size for array in self.parameters.values())

    @functools.cached_property
    def layers(self) -> list[str]:
        """The top-level ones, in the order of their use. Those that the logits do not depend on come last."""
        paths = _paths(self._evaluation)
        used = (each for step in self._evaluation.jaxpr.eqns for each in step.invars if isinstance(each, Var))
        ordered = [*(paths[each] for each in used if each in paths), *self.parameters]
        return list(dict.fromkeys(map(layer_of, ordered)))

    @functools.cached_property
    def kernels(self) -> list[str]:
        """The weights of convolutions and dense layers, as opposed to biases, scales and embeddings."""
        paths, operations = _paths(self._evaluation), self._evaluation.jaxpr.eqns
        operands = tracing.variables(
            each for step in operations if step.primitive.name in structure.PRODUCTS for each in step.invars
        )
        return [
            path
            for variable, path in paths.items()
            if self.parameters[path].ndim > 1 and (path.endswith("kernel") or variable in operands)
        ]

    @functools.cached_property
    def output_layer(self) -> str | None:
        """The path of the last dense layer, which gives the logits."""
        traced, paths = self._evaluation, _paths(self._evaluation)
        if (last := structure.last_layer(traced, traced.inputs[1], traced.outputs[0])) is None:
            return None
        steps = tracing.needed(traced.jaxpr.eqns, [last.weights])
        sources = tracing.variables([last.weights, *(each for step in steps for each in step.invars)])
        path = next((path for variable, path in paths.items() if variable in sources), None)
        return path and (path.rpartition("/")[0] or path)

    @functools.cached_property
    def feature_width(self) -> int:
        return jax.eval_shape(self.network.apply, self.variables, self._images())[1]["features"].shape[1]

    @property
    def logit_width(self) -> int:
        return self._evaluation.outputs[0].aval.shape[1]

    @property
    def evaluates_on_batch_statistics(self) -> bool:
        """Whether a batch norm stays in training mode, so that an image's logits depend on the others in its batch."""
        traced = self._evaluation
        statistics = tracing.variables(jax.tree.leaves(traced.outputs[2]["batch_stats"]))
        return not statistics.isdisjoint(tracing.downstream(traced.jaxpr.eqns, [traced.inputs[1]]))

    @property
    def multiply_adds(self) -> int:
        """Of one image."""
        traced = self._evaluation
        steps = tracing.needed(traced.jaxpr.eqns, [traced.outputs[0]])
        return structure.multiply_adds(steps) // self._images().shape[0]

    def normalised_kernels(self, frozen: tuple[str, ...]) -> list[str]:
        """The convolutions' kernels whose size makes no difference in training, since a normalisation follows."""
        traced = self._trace(frozen)
        return [
            path
            for variable, path in _paths(traced).items()
            if self.parameters[path].ndim == 4
            and structure.is_normalised(traced, traced.inputs[1], variable, traced.outputs[0])
        ]

    def frozen_output(self, frozen: tuple[str, ...]) -> str | None:
        """The deepest named output that is the same in every step, and through which alone the logits see the image."""
        training = self._trace(frozen)
        trained = [variable for variable, path in _paths(training).items() if not path.startswith(frozen)]
        changing = tracing.downstream(training.jaxpr.eqns, [*trained, training.inputs[2]])
        in_evaluation = dict(_cuts(self._evaluation))
        fixed = {
            name: len(steps)
            for name, steps in _cuts(training)
            if training.outputs[1][name] not in changing and steps == in_evaluation.get(name)
        }
        return max(fixed, key=fixed.__getitem__, default=None)

    def _images(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((2, *self.shape), jnp.float32)

    def _trace(self, frozen: tuple[str, ...] | None = None) -> tracing.Traced:
        """From (variables, images, key) to what `forward` gives: in evaluation or, given what is frozen, training."""

        def forward(variables: Any, x: jax.Array, key: jax.Array) -> Any:
            training = None if frozen is None else TrainingPass(key, frozen=frozen)
            return self.network.forward(variables, x, training, features=False)

        return tracing.trace(forward, self.variables, self._images(), jax.eval_shape(jax.random.key, 0))


def layer_of(path: str) -> str:
    """The top-level layer of a parameter: the first part of its path, and its place if that is an NNX list."""
    return re.sub(r"^([^/]+(/\d+(?=/))?).*", r"\1", path)


def _paths(traced: tracing.Traced) -> dict[Var, str]:
    return {variable: path for path, variable in flatten_dict(traced.inputs[0]["params"], sep="/").items()}


def _cuts(traced: tracing.Traced) -> Iterator[tuple[str, list[str]]]:
    """Each named output that all paths from the images to the logits pass through, and the operations before it."""
    (logits, outputs, _), images = traced.outputs, traced.inputs[1]
    for name, output in outputs.items():
        if isinstance(output, Var) and getattr(output.aval, "shape", ())[:1] == images.aval.shape[:1]:
            before, after = (
                tracing.needed(traced.jaxpr.eqns, [output]),
                tracing.needed(traced.jaxpr.eqns, [logits], [output]),
            )
            if before and not any(images in tracing.variables(step.invars) for step in after):
                yield name, [step.primitive.name for step in before]
