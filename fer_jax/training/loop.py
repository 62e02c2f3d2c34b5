"""The trainer: epochs of `train_step`, each validated and checkpointed."""

import contextlib
import functools
import logging
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from fer_jax.data import Split
from fer_jax.errors import DivergedError, InputError
from fer_jax.models.frameworks import TrainingPass
from fer_jax.runtime import devices, hosts
from fer_jax.runtime.streaming import prefetched
from fer_jax.training import interrupts, sensitivity
from fer_jax.training.checkpoints import Checkpoints, has_epoch
from fer_jax.training.dispatch import Dispatcher
from fer_jax.training.dsd import DSDState, measured_sparsity
from fer_jax.training.events import Events
from fer_jax.training.parameters import Tree
from fer_jax.training.progress import Progress
from fer_jax.training.recipe import create_recipe
from fer_jax.training.sampling import class_weights, epoch_order, with_rotated_copies
from fer_jax.training.state import TrainState, initial_state, initial_state_beside

logger = logging.getLogger(__name__)

Record = dict[str, Any]  # of one epoch


class Trainer:
    """Trains the config's network on rows of `samples`. All its fits share one compilation.

    For that they take the same number of steps an epoch: as many whole batches as `train_size` holds.
    """

    def __init__(
        self,
        config: ConfigDict,
        samples: Split,
        num_classes: int,
        train_size: int,
        model: Any = None,
        loss: Callable[..., Any] | None = None,
    ) -> None:
        self.config, self.samples, self.num_classes = config, samples, num_classes
        self.given_model, self.given_loss = model, loss
        self.batch_size = min(config.train.batch_size, train_size)
        self.steps_per_epoch = train_size // self.batch_size
        self.images_per_epoch = self.steps_per_epoch * self.batch_size
        self.recipe = create_recipe(config, num_classes, self.steps_per_epoch, model, loss)
        self.dispatcher = Dispatcher(self.recipe, samples.images, self.batch_size)

        # Dispatches have one length, and end wherever an epoch does or the sensitivity scan is due.
        sparse_starts = [phase.start for phase in self.recipe.schedule.phases if phase.sparse]
        self._scan_at = sparse_starts[:1] if config.dsd.scan else []
        span = math.gcd(self.steps_per_epoch, *self._scan_at)
        self._dispatch_steps = devices.largest_divisor(span, self.dispatcher.most_steps)

    def check(self) -> None:
        """Traces a user's loss, so that a mistake in it shows before anything is written."""
        recipe, samples = self.recipe, self.samples
        if recipe.loss.is_cross_entropy:
            return
        labels = (samples.labels if samples.targets is None else samples.targets)[:2]

        def loss(variables: Tree, images: jax.Array) -> jax.Array:
            training = TrainingPass(jax.random.key(0), frozen=recipe.frozen)
            logits, outputs, _ = recipe.model.network.forward(variables, recipe.inputs(images), training)
            return recipe.loss.per_sample(logits, jnp.asarray(labels), outputs)

        losses = jax.eval_shape(loss, recipe.model.anatomy.variables, samples.images[:2])
        if not losses.ndim and (self.config.train.class_weights or recipe.augmentation.mixup):
            raise InputError(
                "the loss returns a mean, but augment.mixup and train.class_weights weigh each sample: "
                "return a loss for each"
            )

    def start(self, train: np.ndarray | None = None) -> TrainState:
        """The state at step zero. Given the rows that it will train on, its step begins to compile."""
        if train is None or not self.config.train.epochs or self.recipe.frozen_output:  # whose batches need the state
            return initial_state(self.recipe, self.config.seed)
        batches = self.dispatcher.load(*next(self.batches(train, 1)))
        compile_step = functools.partial(self.dispatcher.compile, batches=batches)
        return initial_state_beside(compile_step, self.recipe, self.config.seed)

    def fit(self, train: np.ndarray, validation: np.ndarray, folder: Path) -> tuple[Tree, list[Record]]:
        """Trains, or goes on from the checkpoints in `folder`. Returns the kept variables and the history."""
        settings, stored = self.config.train, folder / "checkpoints"
        state = jax.device_get(self.start(None if has_epoch(stored, settings.epochs) else train))
        if not settings.epochs:
            return state.variables, []
        checkpoints = Checkpoints(stored)
        latest, history = checkpoints.restore({"state": state, "kept": state.variables})
        if len(history) == settings.epochs:
            return latest["kept"], history
        if hosts.leads():
            where = devices.describe(self.dispatcher.mesh.size)
            logger.info("%s on %s", f"Resuming after epoch {len(history)}" if history else "Training", where)
        state, saved_at = self.dispatcher.replicate(latest["state"]), time.perf_counter()
        self.dispatcher.prepare(state.variables, np.concatenate([train, validation]), folder)

        progress = Progress(len(history), settings.epochs, self.images_per_epoch)
        with contextlib.closing(progress), contextlib.closing(Events(folder / "events", len(history))) as events:
            for epoch in range(len(history) + 1, settings.epochs + 1):
                began = time.perf_counter()
                traced = settings.profile and epoch == min(2, settings.epochs)  # the first one compiles
                try:
                    with jax.profiler.trace(events.local_folder) if traced else contextlib.nullcontext():
                        state, record = self.epoch(state, history, train, validation, progress)
                except (DivergedError, KeyboardInterrupt):
                    if history:
                        checkpoints.save(latest, history)
                    raise
                history.append(record)
                latest["state"] = _copy(state)  # the next dispatch reuses the buffers
                if self.kept_epoch(history) == epoch:
                    latest["kept"] = latest["state"].averaged_variables
                record["seconds"] = time.perf_counter() - began
                if time.perf_counter() - saved_at >= settings.checkpoint_seconds or epoch == settings.epochs:
                    checkpoints.save(latest, history)
                    saved_at = time.perf_counter()
                    record["seconds"] = saved_at - began
                events.add(record)
                progress.finish_epoch(record)
        return jax.device_get(latest["kept"]), history

    def epoch(
        self, state: TrainState, history: list[Record], train: np.ndarray, validation: np.ndarray, progress: Progress
    ) -> tuple[TrainState, Record]:
        """The epoch that follows `history`."""
        epoch, schedule, dispatcher = len(history) + 1, self.recipe.schedule, self.dispatcher
        drops = schedule.drops([record["validation_accuracy"] for record in history])
        state = state.replace(drops=dispatcher.replicate(drops))
        record: Record = {"epoch": epoch}
        step, parts = len(history) * self.steps_per_epoch, []
        for batches in prefetched(dispatcher.load(*each) for each in self.batches(train, epoch)):
            interrupts.check()
            if step in self._scan_at:
                state, record["scan"] = self._scan(state, validation)
            state, metrics = dispatcher.train(state, batches)
            _require_finite(metrics["loss"], epoch)
            parts.append(metrics)
            step += self._dispatch_steps
            progress.advance(self._dispatch_steps * self.batch_size)

        record |= {name: float(np.mean([part[name] for part in parts])) for name in parts[0]}
        record |= self._validate(state.averaged_variables, validation)
        _require_finite(record["validation_loss"], epoch)
        record["phase"] = int(schedule.phase_at(step - 1))
        if isinstance(state.opt_state, DSDState):
            record["sparse"] = schedule.phases[record["phase"]].sparse
            record["sparsity"] = measured_sparsity(state.params, state.opt_state)
        return state, record

    def kept_epoch(self, history: list[Record]) -> int:
        """The last epoch, or the best on validation data among those that end in the last phase."""
        if self.config.train.keep == "last" or not history:
            return len(history)
        eligible = [record for record in history if record["phase"] == history[-1]["phase"]]
        return max(eligible, key=lambda record: record["validation_accuracy"])["epoch"]

    def flops(self) -> int:
        """Of one fit, as papers count them: 6 × multiply-adds × images seen."""
        images = self.config.train.epochs * self.images_per_epoch
        return 6 * self.recipe.model.anatomy.multiply_adds * images

    def batches(self, train: np.ndarray, epoch: int) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
        """For each dispatch, the rows of its images and its other columns, as (steps, batch, ...)."""
        settings, samples = self.config.train, self.samples
        train, turns = training_pool(self.config, samples, train)
        labels = (samples.labels if samples.targets is None else samples.targets)[train]
        classes = _classes(samples, train)
        columns = {"label": labels, "index": np.arange(len(train), dtype=np.int32), "quarter_turns": turns}
        if settings.class_weights:
            columns["weight"] = class_weights(classes)
        order = epoch_order(classes, self.images_per_epoch, self.config.seed, epoch, settings.balanced_sampling)
        for picks in order.reshape(-1, self._dispatch_steps, self.batch_size):
            yield train[picks], {name: column[picks] for name, column in columns.items()}

    def _validate(self, variables: Tree, rows: np.ndarray) -> dict[str, float]:
        logits, labels = self.dispatcher.logits(variables, rows), self.samples.labels[rows]
        loss = np.mean(np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(labels)), labels])
        return {"validation_loss": float(loss), "validation_accuracy": float(np.mean(logits.argmax(1) == labels))}

    def _scan(self, state: TrainState, rows: np.ndarray) -> tuple[TrainState, dict[str, Any]]:
        def accuracy(variables: Tree) -> float:
            return self._validate(variables, rows)["validation_accuracy"]

        state, found = sensitivity.scan(state, accuracy, self.config.dsd.scan, self.config.dsd.tolerance)
        logger.info("The sensitivity scan chose %s", found["chosen"])
        return self.dispatcher.replicate(state), found


def training_pool(config: ConfigDict, samples: Split, train: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that an epoch draws from, and the quarter turns of each."""
    if not config.train.rotated_copies:
        return train, np.zeros(len(train), np.int32)
    positions, turns = with_rotated_copies(_classes(samples, train))
    return train[positions], turns


@jax.jit
def _copy(state: TrainState) -> TrainState:
    return jax.tree.map(jnp.copy, state)


def _classes(samples: Split, rows: np.ndarray) -> np.ndarray:
    return samples.labels[rows] if samples.targets is None else samples.targets[rows].argmax(1)


def _require_finite(loss: Any, epoch: int) -> None:
    if not np.isfinite(loss).all():
        kept = f"The checkpoint of epoch {epoch - 1} is kept" if epoch > 1 else "No epoch was finished"
        raise DivergedError(f"the loss became non-finite in epoch {epoch}. {kept}. Try a lower learning rate")
