"""The labels that are most likely wrong, by confident learning (Northcutt, Jiang and Chuang, 2021).

Under cross-validation, each sample is judged by a model that did not train on it, and so cannot have learnt its label.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fer_jax.report.heldout import HeldOut, write_csv

NAME = "suspect_labels.csv"


def suspects(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """The places of the samples whose labels are in doubt, the most doubtful first.

    A label is in doubt if the model gives the sample another class, and is at least as sure of that as it is on
    average of that class's own samples. They are ranked by how far that class is ahead of the label.
    """
    own, predictions = probabilities[np.arange(len(labels)), labels], probabilities.argmax(1)
    counts = np.bincount(labels, minlength=probabilities.shape[1])
    usual = np.bincount(labels, own, len(counts)) / np.maximum(counts, 1)
    lead = probabilities.max(1) - own
    found = np.flatnonzero((lead > 0) & (probabilities.max(1) >= usual[predictions]))
    return found[np.argsort(-lead[found], kind="stable")]


def write_suspects(folder: Path, ids: np.ndarray, classes: Sequence[str]) -> None:
    held_out, lines = HeldOut.load(folder, "test"), []
    for place in suspects(held_out.labels, held_out.probabilities):
        label, chances = held_out.labels[place], held_out.probabilities[place]
        verdict = classes[label], classes[chances.argmax()], f"{chances[label]:.4f}", f"{chances.max():.4f}"
        lines.append([ids[held_out.rows[place]], *verdict])
    write_csv(folder / NAME, ["id", "label", "prediction", "label_probability", "prediction_probability"], lines)
