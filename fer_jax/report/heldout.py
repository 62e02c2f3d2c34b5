"""A run's verdict on each sample of a split, kept so that runs can be compared without their data."""

import csv
import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fer_jax.runtime import files
from fer_jax.runtime.spreadsheets import spreadsheet_text


@dataclasses.dataclass(frozen=True, eq=False)
class HeldOut:
    rows: np.ndarray  # in the data set
    hashes: np.ndarray
    labels: np.ndarray
    groups: np.ndarray  # a number for each subject or leaf, or else for each sample
    probabilities: np.ndarray

    @classmethod
    def of(cls, samples: Any, rows: np.ndarray, labels: np.ndarray, probabilities: np.ndarray) -> "HeldOut":
        """Of those `rows` of a data set's `samples`."""
        # Without groups, each sample is its own: one that validates several folds is still one.
        groups = np.unique(rows if samples.groups is None else samples.groups[rows], return_inverse=True)[1]
        return cls(rows, samples.hashes[rows], labels, groups, probabilities)

    @property
    def right(self) -> np.ndarray:
        return self.probabilities.argmax(1) == self.labels

    def save(self, run: Path, split: str) -> None:
        files.write_bundle(run / "heldout" / split, {}, vars(self))

    @classmethod
    def load(cls, run: Path, split: str) -> "HeldOut":
        return cls(**files.read_bundle(run / "heldout" / split)[1])


def write_predictions(
    folder: Path, ids: np.ndarray, classes: Sequence[str], parts: Iterable[tuple[str, int, HeldOut]]
) -> None:
    """`predictions.csv`, from the split, the fold's number and the verdicts of each part."""
    lines = (
        [ids[row], split, str(fold), classes[label], classes[chances.argmax()], *(f"{each:.7g}" for each in chances)]
        for split, fold, held_out in parts
        for row, label, chances in zip(held_out.rows, held_out.labels, held_out.probabilities, strict=True)
    )
    write_csv(folder / "predictions.csv", ["id", "split", "fold", "label", "prediction", *classes], lines)


def write_csv(path: Path, header: Sequence[str], lines: Iterable[Sequence[str]]) -> None:
    with (
        files.replacing(path) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        table = csv.writer(file, lineterminator="\n")
        table.writerow(map(spreadsheet_text, header))
        table.writerows(map(spreadsheet_text, line) for line in lines)
