"""Measures whether a run's predictions hold when its network runs in ONNX Runtime, as it does in `predict`.

    python benchmarks/runtimes.py RUN

It takes the run's validation images through the saved graph, and compares that with the run's own `predictions.csv`.
"""

import csv
import sys
from pathlib import Path

import numpy as np

import fer_jax
from fer_jax.config import stored_config
from fer_jax.experiment import dataset

run = Path(sys.argv[1])
model, config = fer_jax.load(run, in_jax=False), stored_config(run)
if config.data.folds:
    sys.exit("The folds' models are not saved: give a run of one split")
samples = dataset.load(config).samples
with (run / "predictions.csv").open(encoding="utf-8") as file:
    records = [record for record in csv.DictReader(file) if record["split"] == "validation"]
row_of = {str(name): row for row, name in enumerate(samples.ids)}
samples = samples.take(np.array([row_of[record["id"]] for record in records]))

own = np.array([[float(record[name]) for name in model.classes] for record in records])
other, unfamiliar = model.assess(samples.images)
right = [chances.argmax(1) == samples.labels for chances in (own, other)]
gaps, changed = np.abs(own - other).max(1), own.argmax(1) != other.argmax(1)
print(f"Of {len(samples)} images, {right[0].mean():.2%} are right in the run, and {right[1].mean():.2%} from the graph")
print(f"{changed.sum()} labels change: {np.sum(right[1] > right[0])} to right, {np.sum(right[1] < right[0])} to wrong")
print(f"An image's probabilities move by {np.median(gaps):.4f} in the median, and by {gaps.max():.4f} at most")
if unfamiliar is not None:
    print(f"{unfamiliar.sum()} are unfamiliar to the graph")
