"""Pools the held-out predictions of a run's fits into scores and files."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from fer_jax.data import Partition, Source
from fer_jax.experiment.outcome import Outcome
from fer_jax.metrics import score
from fer_jax.report.heldout import HeldOut, write_predictions


@dataclasses.dataclass(frozen=True)
class Predictions:
    dataset: Source
    folds: list[Partition]
    outcomes: list[Outcome]

    def held_out(self, head: str, split: str, block: str | None = None) -> HeldOut:
        samples, rows = self.dataset.samples, np.concatenate([getattr(fold, split) for fold in self.folds])
        probabilities = np.concatenate([outcome.probabilities[block, head, split] for outcome in self.outcomes])
        return HeldOut.of(samples, rows, samples.labels[rows], probabilities)

    def score(self, head: str, split: str, block: str | None = None) -> dict[str, Any]:
        """Of the whole model, or of one block of a fusion alone."""
        held_out = self.held_out(head, split, block)
        seen = np.concatenate([outcome.seen[split] for outcome in self.outcomes])
        grouped = self.dataset.samples.groups is not None or len(np.unique(held_out.rows)) < len(seen)
        groups = held_out.groups if grouped else None
        return score(held_out.labels, held_out.probabilities.argmax(1), self.dataset.classes, groups=groups, seen=seen)

    def by_fold(self) -> list["Predictions"]:
        return [
            Predictions(self.dataset, [fold], [outcome])
            for fold, outcome in zip(self.folds, self.outcomes, strict=True)
        ]

    def write(self, folder: Path, head: str, splits: list[str]) -> None:
        for split in splits:
            self.held_out(head, split).save(folder, split)
        folds = enumerate(self.by_fold())
        parts = ((split, number, fold.held_out(head, split)) for number, fold in folds for split in splits)
        write_predictions(folder, self.dataset.samples.ids, self.dataset.classes, parts)
