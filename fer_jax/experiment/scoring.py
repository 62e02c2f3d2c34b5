"""Pools the held-out predictions of a run's fits into scores and a table."""

import csv
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from fer_jax import files
from fer_jax.data import Partition, Source
from fer_jax.experiment.fitting import Outcome
from fer_jax.metrics import score


@dataclasses.dataclass(frozen=True)
class Predictions:
    source: Source
    folds: list[Partition]
    outcomes: list[Outcome]

    def score(self, head: str, split: str) -> dict[str, Any]:
        samples = self.source.samples
        rows = np.concatenate([getattr(fold, split) for fold in self.folds])
        probabilities, seen = (
            np.concatenate([outcome.arrays[f"{kind}/{split}"] for outcome in self.outcomes]) for kind in (head, "seen")
        )
        groups = None if samples.groups is None else samples.groups[rows]
        if groups is None and len(np.unique(rows)) < len(rows):
            groups = rows  # a sample that validates several folds is not several samples
        return score(samples.labels[rows], probabilities.argmax(1), self.source.classes, groups=groups, seen=seen)

    def fold_accuracies(self, head: str, split: str) -> list[float]:
        return [
            Predictions(self.source, [fold], [outcome]).score(head, split)["accuracy"]
            for fold, outcome in zip(self.folds, self.outcomes, strict=True)
        ]

    def write(self, path: Path, head: str, splits: list[str]) -> None:
        samples, names = self.source.samples, [as_text(name) for name in self.source.classes]
        with (
            files.replacing(path) as draft,
            draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
        ):
            table = csv.writer(file, lineterminator="\n")
            table.writerow(["id", "split", "fold", "label", "prediction", *names])
            for number, (fold, outcome) in enumerate(zip(self.folds, self.outcomes, strict=True)):
                for split in splits:
                    for row, chances in zip(getattr(fold, split), outcome.arrays[f"{head}/{split}"], strict=True):
                        verdict = names[samples.labels[row]], names[chances.argmax()]
                        table.writerow(
                            [as_text(samples.ids[row]), split, number, *verdict, *(f"{p:.7g}" for p in chances)]
                        )


def as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a file or class name as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
