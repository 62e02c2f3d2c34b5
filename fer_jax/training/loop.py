"""The trainer: epochs of `train_step` over the local devices, each validated and checkpointed."""

import contextlib
import logging
import math
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from ml_collections import ConfigDict
from scipy.special import log_softmax

from fer_jax import devices
from fer_jax.data import Split
from fer_jax.errors import DivergedError
from fer_jax.models.network import multiply_adds
from fer_jax.training import sensitivity
from fer_jax.training.checkpoints import Checkpoints
from fer_jax.training.dsd import DSDState, prunable
from fer_jax.training.progress import Progress
from fer_jax.training.sampling import class_weights, epoch_order
from fer_jax.training.state import Recipe, TrainState, Tree, create_recipe
from fer_jax.training.step import Batch, Metrics, micro_batch_size, train_step

logger = logging.getLogger(__name__)

Record = dict[str, Any]  # of one epoch
DISPATCH_PIXELS = {
    "cpu": 2**22,
    "accelerator": 2**28,
}  # about a second's work on a CPU; FER2013 whole otherwise
RESIDENT_BYTES = 2**31  # a data set up to this size stays on an accelerator


class Trainer:
    """Trains the config's network on rows of `samples`. All its fits share one compilation.

    For that they take the same number of steps an epoch: as many whole batches as `train_size` holds.
    """

    def __init__(self, config: ConfigDict, samples: Split, num_classes: int, train_size: int) -> None:
        self.config, self.samples = config, samples
        self.batch_size = min(config.train.batch_size, train_size)
        self.steps_per_epoch = train_size // self.batch_size
        self.recipe = recipe = create_recipe(config, num_classes, self.steps_per_epoch)

        # A device takes whole micro-batches or, if there is only one, at least four samples of it.
        parts = self.batch_size // micro_batch_size(self.batch_size, recipe.micro_batch)
        self.mesh = devices.mesh(parts if parts > 1 else self.batch_size // math.gcd(self.batch_size, 4))
        by_sample = P(None, devices.AXIS)
        spread = jax.shard_map(
            _many_steps, mesh=self.mesh, in_specs=(P(), by_sample), out_specs=P(), check_vma=False
        )
        everywhere = NamedSharding(self.mesh, P())
        self._place = lambda tree: jax.device_put(tree, everywhere)
        self._place_batches = lambda tree: jax.device_put(tree, NamedSharding(self.mesh, by_sample))
        self._dispatch = jax.jit(spread, donate_argnums=0)
        pixels = recipe.inputs.network_size**2
        # Equal shares of the epochs train at each of the smaller sizes, and the last share at the full one.
        self._stages = [*map(recipe.at_size, config.train.grow), recipe]
        self._logits = devices.batched(
            lambda variables, x: recipe.forward(variables, recipe.inputs(x))[0], pixels
        )

        resident = not devices.on_cpu() and samples.images.nbytes <= RESIDENT_BYTES
        self._images = self._place(samples.images) if resident else samples.images
        # Dispatches have one length, and end wherever an epoch does or a scan is due.
        pauses = [phase.start for phase in recipe.schedule.phases if config.dsd.scan and phase.sparse][:1]
        limit = DISPATCH_PIXELS["cpu" if devices.on_cpu() else "accelerator"] // (pixels * self.batch_size)
        whole = math.gcd(self.steps_per_epoch, *pauses)
        self._dispatch_steps = max(n for n in range(1, max(limit, 1) + 1) if whole % n == 0)
        self._scan_step = pauses[0] if pauses else None

    def fit(self, train: np.ndarray, validation: np.ndarray, folder: Path) -> tuple[Tree, list[Record]]:
        """Trains, or goes on from the checkpoints in `folder`. Returns the kept variables and the history."""
        settings, held_out = self.config.train, self.samples.take(validation)
        checkpoints, start = (
            Checkpoints(folder / "checkpoints"),
            jax.device_get(self.recipe.start(self.config.seed)),
        )
        good, history = checkpoints.restore({"state": start, "kept": start.variables})
        if history:
            logger.info("Resuming after epoch %d", len(history))
        state, saved_at, images = (
            self._place(good["state"]),
            -math.inf,
            self.steps_per_epoch * self.batch_size,
        )

        with contextlib.closing(
            Progress(len(history) * images, settings.epochs * images, settings.epochs, folder / "events")
        ) as progress:
            for epoch in range(len(history) + 1, settings.epochs + 1):
                began = time.perf_counter()
                drops = self.recipe.schedule.drops([record["validation_accuracy"] for record in history])
                traced = settings.profile and epoch == min(2, settings.epochs)
                try:
                    with jax.profiler.trace(folder / "events") if traced else contextlib.nullcontext():
                        state, record = self._epoch(
                            state.replace(drops=self._place(drops)), epoch, train, held_out, progress
                        )
                except (DivergedError, KeyboardInterrupt):
                    if history:
                        checkpoints.save(good, history)
                    raise
                history.append(record)
                copy = jax.tree.map(np.array, state)  # the next dispatch overwrites the state's own buffers
                good = {
                    "state": copy,
                    "kept": copy.variables if self.kept_epoch(history) == epoch else good["kept"],
                }
                record["seconds"] = time.perf_counter() - began
                if time.perf_counter() - saved_at >= settings.checkpoint_seconds or epoch == settings.epochs:
                    checkpoints.save(good, history)
                    saved_at = time.perf_counter()
                    record["seconds"] = saved_at - began
                progress.finish_epoch(record)
        return good["kept"], history

    def stage(self, epoch: int) -> Recipe:
        later = self.config.train.epochs - epoch
        return self._stages[-1 - later * len(self._stages) // self.config.train.epochs]

    def flops(self) -> int:
        """Of one fit, as papers count them: 6 × multiply-adds × images seen."""
        costs = {stage: multiply_adds(stage.module, stage.inputs.network_shape) for stage in self._stages}
        by_epoch = [costs[self.stage(epoch)] for epoch in range(1, self.config.train.epochs + 1)]
        return 6 * sum(by_epoch) * self.steps_per_epoch * self.batch_size

    def kept_epoch(self, history: list[Record]) -> int:
        """The last epoch, or the best on validation data among those that end in the last phase."""
        if self.config.train.keep == "last" or not history:
            return len(history)
        eligible = [record for record in history if record["phase"] == history[-1]["phase"]]
        return max(eligible, key=lambda record: record["validation_accuracy"])["epoch"]

    def _epoch(
        self, state: TrainState, epoch: int, train: np.ndarray, held_out: Split, progress: Progress
    ) -> tuple[TrainState, Record]:
        settings, samples, schedule = self.config.train, self.samples, self.recipe.schedule
        columns = {"label": (samples.labels if samples.targets is None else samples.targets)[train]}
        classes = samples.labels[train] if samples.targets is None else columns["label"].argmax(1)
        columns["index"] = np.arange(len(train), dtype=np.int32)
        if settings.class_weights:
            columns["weight"] = class_weights(classes)
        count = self.steps_per_epoch * self.batch_size
        order = epoch_order(classes, count, self.config.seed, epoch, settings.balanced_sampling)

        state = state.replace(recipe=self.stage(epoch))
        record: Record = {"epoch": epoch}
        step, parts = (epoch - 1) * self.steps_per_epoch, []
        for picks in order.reshape(-1, self._dispatch_steps, self.batch_size):
            if step == self._scan_step:
                dsd = self.config.dsd
                state, record["scan"] = sensitivity.scan(
                    state, lambda v: self._validate(v, held_out)[1], dsd.scan, dsd.tolerance
                )
                state = self._place(state)
            batches = {
                "image": self._images[train[picks]],
                **{name: column[picks] for name, column in columns.items()},
            }
            state, metrics = self._dispatch(state, self._place_batches(batches))
            parts.append(
                jax.device_get(metrics)
            )  # waiting also keeps CPU devices from queueing exchanges, which hangs
            _require_finite(parts[-1]["loss"], epoch)
            step += len(picks)
            progress.advance(picks.size)

        record |= {name: float(np.mean([part[name] for part in parts])) for name in parts[0]}
        record["validation_loss"], record["validation_accuracy"] = self._validate(state.variables, held_out)
        _require_finite(record["validation_loss"], epoch)
        record["phase"] = phase = int(schedule.phase_at(step - 1))
        if isinstance(state.opt_state, DSDState):
            weights = [
                np.asarray(w)
                for path, w in prunable(state.params).items()
                if np.any(state.opt_state.rates.get(path, 0))
            ]
            record["sparsity"] = float(
                1 - sum(map(np.count_nonzero, weights)) / max(sum(w.size for w in weights), 1)
            )
            record["sparse"] = schedule.phases[phase].sparse
        return state.replace(recipe=self.recipe), record

    def _validate(self, variables: Tree, held_out: Split) -> tuple[float, float]:
        logits, labels = self._logits(variables, held_out.images), held_out.labels
        loss = -log_softmax(logits, axis=1)[np.arange(len(labels)), labels].mean()
        return float(loss), float(np.mean(logits.argmax(1) == labels))


def _many_steps(state: TrainState, batches: Batch) -> tuple[TrainState, Metrics]:
    return jax.lax.scan(lambda state, batch: train_step(state, batch, devices.AXIS), state, batches)


def _require_finite(loss: Any, epoch: int) -> None:
    if not np.isfinite(loss).all():
        kept = f"The checkpoint of epoch {epoch - 1} is kept" if epoch > 1 else "No epoch was finished"
        raise DivergedError(
            f"the loss became non-finite in epoch {epoch}. {kept}. Try a lower train.learning_rate"
        )
