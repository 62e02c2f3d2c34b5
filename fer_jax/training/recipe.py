"""The recipe: all of a training run that stays the same from step to step, read from its config."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from ml_collections import ConfigDict

from fer_jax import kernels, tracing
from fer_jax.errors import InputError
from fer_jax.models.building import UntrainedNetwork, build
from fer_jax.models.contract import Outputs
from fer_jax.models.frameworks import TrainingPass
from fer_jax.models.inputs import Inputs
from fer_jax.training import parameters
from fer_jax.training.augment import Augmentation
from fer_jax.training.dsd import Sparsity
from fer_jax.training.losses import Loss
from fer_jax.training.optimizers import Optimizer
from fer_jax.training.parameters import Tree
from fer_jax.training.schedule import Phase, Schedule, parse_phases


@dataclasses.dataclass(frozen=True, eq=False)
class Recipe:
    """States that share a recipe share their compiled code."""

    model: UntrainedNetwork
    augmentation: Augmentation
    loss: Loss
    optimizer: Optimizer
    schedule: Schedule
    precision: str  # of the products
    micro_batch: int | None
    average: float  # the decay of the weights' moving average, or 0 for none
    frozen: tuple[str, ...]  # how the paths of frozen parameters start
    frozen_output: str | None  # a named output that only frozen layers lead to, and that can be computed once
    frozen_precision: str  # in which that is computed

    @property
    def inputs(self) -> Inputs:
        return self.model.inputs

    def forward(
        self, variables: Tree, x: Array, training: TrainingPass | None = None, past_frozen: bool = False
    ) -> tuple[Array, Outputs, Tree]:
        """The logits, the named outputs if the loss takes them, and the new running statistics.

        If `past_frozen`, `x` is not images but their `frozen_output`.
        """

        def whole(variables: Tree, images: Array) -> tuple[Array, Outputs, Tree]:
            return self.model.network.forward(variables, images, training, features=self.loss.takes_outputs)

        def wanted(variables: Tree, x: Array) -> tuple[Array, Outputs, Tree]:
            if not past_frozen:
                logits, outputs, changed = whole(variables, x)
                return logits, outputs if self.loss.takes_outputs else {}, changed
            images = jax.ShapeDtypeStruct((len(x), *self.inputs.network_shape), jnp.float32)
            traced = tracing.trace(whole, variables, images)
            logits, outputs, changed = traced.outputs
            start = outputs[self.frozen_output]
            return traced.run((logits, {}, changed), {start: x.astype(start.aval.dtype)})

        return kernels.accelerate(wanted, self.precision)(variables, x)


def create_recipe(
    config: ConfigDict,
    num_classes: int,
    steps_per_epoch: int,
    model: Any = None,
    loss: Callable[..., Any] | None = None,
) -> Recipe:
    """`model` and `loss` take the place of the config's. All that could be refused is refused here."""
    train, built = config.train, build(config, num_classes, model)
    chosen_loss, augmentation = Loss.choose(loss or train.loss, train.label_smoothing), Augmentation(**config.augment)
    anatomy, frozen = built.anatomy, config.model.frozen
    parameters.require_prefixes("model.frozen", frozen, anatomy.parameters)
    if config.model.trained_layers:
        frozen += parameters.prefixes_before_last(config.model.trained_layers, anatomy.parameters, anatomy.layers)
    if train.epochs and all(path.startswith(frozen) for path in anatomy.parameters):
        raise InputError(f"{built.network.name} has no parameter left to train: set train.epochs to 0, or freeze less")

    phases = parse_phases(config.dsd.phases, train.epochs * steps_per_epoch)
    same_every_epoch = augmentation.only_flips and not train.rotated_copies and not chosen_loss.takes_outputs
    precision = kernels.best_precision() if train.precision == "auto" else train.precision
    return Recipe(
        model=built,
        augmentation=augmentation,
        loss=chosen_loss,
        optimizer=_optimizer(config, built, frozen, phases),
        schedule=Schedule(
            train.schedule, steps_per_epoch, phases, train.warmup, config.dsd.restart, train.patience, train.drop
        ),
        precision=precision,
        frozen_precision="int8" if config.model.precision == "int8" else precision,
        micro_batch=train.micro_batch,
        average=train.average,
        frozen=frozen,
        frozen_output=anatomy.frozen_output(frozen) if frozen and same_every_epoch else None,
    )


def _optimizer(config: ConfigDict, built: UntrainedNetwork, frozen: tuple[str, ...], phases: list[Phase]) -> Optimizer:
    train, anatomy = config.train, built.anatomy
    if any(phase.sparse for phase in phases):
        parameters.require_prefixes("dsd.spare", config.dsd.spare, anatomy.parameters)
    # A spared kernel is listed too, or `Block_0/Conv_0/kernel` would take the sparsity of `Conv_0/kernel`.
    trained = [path for path in anatomy.kernels if not path.startswith(frozen)]
    sparsity = {path: 0.0 if path.startswith(config.dsd.spare) else config.dsd.sparsity for path in trained}
    dsd_phases: list[tuple[int, Sparsity]] = [
        (phase.stop - phase.start, sparsity if phase.sparse else 0.0) for phase in phases
    ]
    return Optimizer(
        name=train.optimizer,
        learning_rate=train.learning_rate,
        muon_rate=train.muon_rate,
        momentum=train.momentum,
        weight_decay=train.weight_decay,
        dense_l2=train.dense_l2,
        clip=train.clip,
        kernels=anatomy.kernels,
        normalised=anatomy.normalised_kernels(frozen) if train.optimizer == "muon" else (),
        rates=parameters.rate_factors(anatomy.parameters, anatomy.layers, dict(train.rates), train.layer_decay),
        dsd_phases=dsd_phases if any(phase.sparse for phase in phases) else [],
    )
