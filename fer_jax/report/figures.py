"""The pictures in a run's folder, drawn from its results."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fer_jax.report.plots import plot_confusion, plot_curves, plot_sensitivity


def draw_figures(results: Mapping[str, Any], folder: Path) -> None:
    protocol, head, history = results["protocol"], results["head"], results["history"]
    split, score = list(results["scores"][head].items())[-1]
    title = f"{head} head, {split} split: {score['accuracy']:.1%} ({protocol})"
    plot_confusion(score["confusion"], results["classes"], folder / "confusion.png", title)
    if history:
        plot_curves(history, folder / "curves.png", f"Training ({protocol})")
    for scan in (record["scan"] for record in history if "scan" in record):
        accuracies = {layer: dict(pairs) for layer, pairs in scan["accuracies"].items()}
        plot_sensitivity(scan["baseline"], accuracies, scan["chosen"], folder / "sensitivity.png")
