"""Runs steps on the devices, many to a dispatch, on samples that the trainer names by row."""

import functools
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from fer_jax.runtime import compiling, devices, hosts
from fer_jax.runtime.streaming import fetch
from fer_jax.training.accumulation import micro_batch_size
from fer_jax.training.frozen_cache import FrozenCache
from fer_jax.training.parameters import Tree
from fer_jax.training.recipe import Recipe
from fer_jax.training.state import TrainState
from fer_jax.training.step import Batch, Metrics, train_step

# Of network input in one dispatch: about a second's work on a CPU, and all of FER2013 on an accelerator.
CPU_PIXELS, ACCELERATOR_PIXELS = 2**22, 2**27
RESIDENT_BYTES = 2**31  # a data set up to this size stays on an accelerator
# Multiply-adds for each weight in a core's share of a step. With fewer, exchanging and updating the weights takes over.
LEAST_WORK = 450
WITHIN = "within"  # the axis of the devices that share one micro-batch, if there are several of those


class Dispatcher:
    def __init__(self, recipe: Recipe, images: np.ndarray, batch_size: int) -> None:
        self.mesh = _mesh(recipe, batch_size)
        self._by_sample = P(None, self.mesh.axis_names)  # of (steps, samples, ...)
        steps = functools.partial(_many_steps, self.mesh.axis_names if self.mesh.size > 1 else None)
        spread = jax.shard_map(steps, mesh=self.mesh, in_specs=(P(), self._by_sample), out_specs=P(), check_vma=False)
        self._steps = jax.jit(spread, donate_argnums=0, compiler_options=devices.compiler_options(self.mesh))
        self._finish_compiling: Callable[[], jax.stages.Compiled] | None = None
        self._compiled_steps: jax.stages.Compiled | None = None

        def logits(variables: Tree, x: Array) -> Array:
            if recipe.frozen_output:
                return recipe.forward(variables, x[:, 0], past_frozen=True)[0]
            return recipe.forward(variables, recipe.inputs(x))[0]

        pixels = 2**10 if recipe.frozen_output else recipe.inputs.network_size**2  # past that, little work is left
        self._logits = devices.batched(logits, pixels, one_size=True)
        work = max(recipe.inputs.network_size, recipe.inputs.size) ** 2 * batch_size
        self.most_steps = max(1, (CPU_PIXELS if devices.on_cpu() else ACCELERATOR_PIXELS) // work)
        self._frozen, self._inputs = FrozenCache(recipe, images) if recipe.frozen_output else None, images
        fits = not devices.on_cpu() and images.nbytes <= RESIDENT_BYTES and hosts.count() == 1 and not self._frozen
        self._resident = self.replicate(images) if fits else None

    def replicate(self, tree: Any) -> Any:
        return hosts.replicate(tree, self.mesh)

    def prepare(self, variables: Tree, rows: np.ndarray, folder: Path) -> None:
        """Gets ready to be asked for these rows."""
        if self._frozen:
            self._inputs = self._frozen.fill(_local(variables), rows, folder)

    def load(self, rows: np.ndarray, columns: Mapping[str, np.ndarray]) -> Batch:
        """A batch on the devices for each line of `rows` and `columns`. A host reads only its own devices' rows."""
        sharding = NamedSharding(self.mesh, self._by_sample)
        batches = {name: jax.make_array_from_callback(c.shape, sharding, c.__getitem__) for name, c in columns.items()}
        if self._resident is not None:
            return batches | {"image": jax.device_put(self._resident[rows], sharding)}

        def read(own: Any) -> np.ndarray:
            return fetch(self._inputs, rows[own[:2]])

        inputs = jax.make_array_from_callback((*rows.shape, *self._inputs.shape[1:]), sharding, read)
        return batches | {"frozen_output" if self._frozen else "image": inputs}

    def compile(self, state: TrainState, batches: Batch) -> Callable[[], jax.stages.Compiled]:
        """Begins to compile `train`, once, and returns what finishes that. The state's shapes are enough.

        On a CPU another thread goes on with it. A GPU's compiler times kernels to choose among them, so nothing else
        may run beside it.
        """
        if self._finish_compiling is None:
            everywhere = NamedSharding(self.mesh, P())
            shapes = jax.tree.map(lambda each: jax.ShapeDtypeStruct(each.shape, each.dtype, sharding=everywhere), state)
            lowered = compiling.lower(self._steps, shapes, batches)
            self._finish_compiling = compiling.in_background(lowered).result if devices.on_cpu() else lowered.compile
        return self._finish_compiling

    def train(self, state: TrainState, batches: Batch) -> tuple[TrainState, Any]:
        """A step for each of the loaded batches. It uses up `state`, and returns each step's metrics."""
        if self._compiled_steps is None:
            finish_compiling = self.compile(state, batches)
            if devices.on_cpu():
                self._logits(_local(state.averaged_variables), self._inputs[:0])  # so that it compiles meanwhile
            self._compiled_steps = finish_compiling()
            if hosts.count() > 1:  # they finish at different times, and a first exchange between CPUs waits only 30 s
                hosts.exchange(None)
        state, metrics = self._compiled_steps(state, batches)
        return state, jax.device_get(metrics)  # without this wait, CPU devices queue up exchanges and can hang

    def logits(self, variables: Tree, rows: np.ndarray) -> np.ndarray:
        return hosts.over_rows(functools.partial(self._logits, _local(variables)), self._inputs, rows)


def _mesh(recipe: Recipe, batch_size: int) -> Mesh:
    """A device takes whole micro-batches. If there is only one, or on a CPU with cores to spare, it takes a share."""
    size, anatomy = micro_batch_size(batch_size, recipe.micro_batch), recipe.model.anatomy
    parts, weights = batch_size // size, anatomy.weight_count
    # The smallest share that is worth a core. It is even, so that mixup's pairs stay together.
    enough = (n for n in devices.divisors(size) if n % 2 == 0 and n * anatomy.multiply_adds >= LEAST_WORK * weights)
    least = next(enough, size) if devices.on_cpu() else size
    if parts == 1:
        fours = size if size % 2 and recipe.augmentation.mixup else math.gcd(size, 4)
        return hosts.mesh(size // min(least, fours))
    mesh = hosts.mesh(parts)
    if recipe.loss.is_cross_entropy:  # a user's loss may compare the samples of a micro-batch
        for within in devices.divisors(size // least)[1:]:
            if (wider := hosts.mesh(parts * within)).size == parts * within:
                mesh = Mesh(wider.devices.reshape(parts, within), (devices.AXIS, WITHIN), (AxisType.Auto,) * 2)
    return mesh


def _local(variables: Tree) -> Tree:
    """Replicated arrays, in a form that one host can compute with by itself."""
    return jax.tree.map(lambda array: array.addressable_data(0) if isinstance(array, Array) else array, variables)


def _many_steps(axes: Any, state: TrainState, batches: Batch) -> tuple[TrainState, Metrics]:
    return jax.lax.scan(lambda state, batch: train_step(state, batch, axes), state, batches)
