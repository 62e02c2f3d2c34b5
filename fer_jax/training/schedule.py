"""The course of a training run, counted in steps: its phases and its learning rate."""

import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from fer_jax.errors import InputError


class Phase(NamedTuple):
    start: int
    stop: int
    sparse: bool


def parse_phases(text: str, steps: int) -> list[Phase]:
    """Stretches phases such as `110D 40S 40D 10S`, dense and sparse, over `steps`. Each gets at least one."""
    words = text.replace(",", " ").upper().split()
    if not words or not steps:
        return [Phase(0, steps, False)]
    for word in words:
        if not re.fullmatch(r"(\d+\.?\d*|\.\d+)[DS]", word) or not float(word[:-1]):
            raise InputError(f"dsd.phases: {word!r} is not a length above zero followed by D or S, as in '110D 40S'")
    if steps < len(words):
        raise InputError(f"dsd.phases has {len(words)} phases, but the run has only {steps} steps: raise train.epochs")
    ends = np.cumsum([float(word[:-1]) for word in words])
    phases: list[Phase] = []
    for word, end in zip(words, ends, strict=True):
        start, later = phases[-1].stop if phases else 0, len(words) - len(phases) - 1
        phases.append(
            Phase(start, int(np.clip(round(end / ends[-1] * steps), start + 1, steps - later)), word[-1] == "S")
        )
    return phases


@dataclasses.dataclass(frozen=True)
class Schedule:
    kind: str  # constant, linear, cosine or plateau
    steps_per_epoch: int
    phases: Sequence[Phase]
    warmup: float = 0.0  # the fraction of the run over which the rate rises
    restart: float = 1.0  # the rate of each later phase, against the first's
    patience: int = 10
    drop: float = 0.1

    @property
    def steps(self) -> int:
        return self.phases[-1].stop

    def phase_at(self, step: int | Array) -> np.integer | Array:
        return (step >= np.array([phase.start for phase in self.phases])).sum() - 1

    def factor(self, step: Array, drops: Array) -> Array:
        """The learning rate at `step`, against the peak. `drops` counts the plateaus in each phase so far."""
        phase, steps = self.phase_at(step), max(self.steps, 1)
        factor = jnp.where(phase > 0, self.restart, 1.0) * self.drop ** drops[phase]
        shape = jnp.minimum((step + 1) / max(self.warmup * steps, 1), 1)
        left = jnp.clip((1 - step / steps) / (1 - self.warmup), 0, 1)  # of the part that follows the warm-up
        if self.kind == "linear":
            shape = jnp.minimum(shape, left)
        if self.kind == "cosine":
            shape = jnp.minimum(shape, (1 - jnp.cos(jnp.pi * left)) / 2)
        return factor * shape

    def drops(self, accuracies: Sequence[float]) -> np.ndarray:
        """How often, in each phase, validation accuracy has gone `patience` epochs without a new best.

        It follows from the accuracies by epoch alone, so a resumed run has nothing to restore.
        """
        drops, best, waited = (np.zeros(len(self.phases), kind) for kind in (np.int32, float, int))
        for epoch, accuracy in enumerate(accuracies if self.kind == "plateau" else [], 1):
            phase = self.phase_at(epoch * self.steps_per_epoch - 1)
            waited[phase] = 0 if accuracy > best[phase] else waited[phase] + 1
            best[phase] = max(best[phase], accuracy)
            if waited[phase] == self.patience:
                drops[phase], waited[phase] = drops[phase] + 1, 0
        return drops
