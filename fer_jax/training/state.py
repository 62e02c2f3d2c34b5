"""The training state. It carries its recipe, so that `train_step` needs nothing else."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from ml_collections import ConfigDict

from fer_jax.config import checked
from fer_jax.runtime import compiling, devices
from fer_jax.training.parameters import Tree, by_path, map_by_path, merge, split
from fer_jax.training.recipe import Recipe, create_recipe

FEW_WEIGHTS = 2**22  # on a CPU, optimising the code that draws so few takes longer than it saves


class TrainState(struct.PyTreeNode):
    step: Array
    params: Tree
    batch_stats: Tree
    collections: Tree  # any other variables that the module keeps, by collection
    opt_state: Any
    average: Tree  # the moving average of all the variables that change, if `train.average` is set
    key: Array  # raw key data, which unlike a typed key can be stacked and stored as any array
    drops: Array  # of the learning rate, in each phase
    recipe: Recipe = struct.field(pytree_node=False)

    @property
    def variables(self) -> Tree:
        """As the module's `apply` takes them."""
        return {"params": self.params, "batch_stats": self.batch_stats, **self.collections}

    @property
    def averaged_variables(self) -> Tree:
        """Those that are evaluated and saved: the moving average if there is one, or else `variables`."""
        averaged = merge(self.variables, self.average)
        return {collection: averaged.get(collection, {}) for collection in self.variables}

    def with_variables(self, variables: Tree) -> "TrainState":
        others = dict(variables)
        return self.replace(params=others.pop("params"), batch_stats=others.pop("batch_stats", {}), collections=others)


def create_state(
    config: ConfigDict,
    num_classes: int,
    steps_per_epoch: int,
    model: Any = None,
    loss: Callable[..., Any] | None = None,
) -> TrainState:
    """A state for `train_step`, with the config's network and loss unless `model` or `loss` replaces them.

    `model` is a linen or NNX module, or its class. It is called on normalised NHWC images, with `train=` if it takes
    that, and returns logits, or logits and a dict. `loss(logits, labels)` gives each sample's loss, or their mean.
    """
    return initial_state(create_recipe(checked(config), num_classes, steps_per_epoch, model, loss), config.seed)


def initial_state(recipe: Recipe, seed: int) -> TrainState:
    """The state at step zero."""
    return _initialiser(recipe)(seed, recipe.model.pretrained_variables())


def initial_state_beside(work: Callable[[TrainState], object], recipe: Recipe, seed: int) -> TrainState:
    """The same, to within rounding. While another thread compiles it, `work` is called with its shapes."""
    arguments = seed, recipe.model.pretrained_variables()
    lowered = compiling.lower(_initialiser(recipe), *arguments)
    few = devices.on_cpu() and recipe.model.anatomy.weight_count <= FEW_WEIGHTS
    compiled = compiling.in_background(lowered, compiling.UNOPTIMISED if few else None)
    work(lowered.out_info)
    return compiled.result()(*arguments)


@functools.lru_cache(1)  # so that a run's folds share its compilation
def _initialiser(recipe: Recipe) -> Any:
    def initialise(seed: int, pretrained: Tree) -> TrainState:
        # XLA's own generator compiles many times sooner than JAX's default, and a start is drawn only once.
        fresh = recipe.model.network.init(jax.random.key(seed, impl="unsafe_rbg"), recipe.inputs.network_shape)
        loaded = by_path(pretrained)  # in float32, whatever the module keeps
        variables = map_by_path(lambda path, array: jnp.asarray(loaded.get(path, array), array.dtype), fresh)
        trained, _ = split(variables["params"], recipe.frozen)
        return TrainState(
            step=jnp.zeros((), jnp.int32),
            params={},
            batch_stats={},
            collections={},
            opt_state=recipe.optimizer(1.0).init(trained),
            average=variables | {"params": trained} if recipe.average else {},
            key=jax.random.key_data(jax.random.key(seed)),
            drops=jnp.zeros(len(recipe.schedule.phases), jnp.int32),
            recipe=recipe,
        ).with_variables(variables)

    return jax.jit(initialise)
