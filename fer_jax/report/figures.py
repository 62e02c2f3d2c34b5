"""The plots in a run's folder, drawn from its results."""

from pathlib import Path

from fer_jax.metrics import calibration
from fer_jax.report import text
from fer_jax.report.heldout import HeldOut
from fer_jax.report.plots import plot_calibration, plot_confusion, plot_curves, plot_sensitivity


def draw_figures(results: text.Results, folder: Path) -> None:
    (split, score), history = text.headline(results), results["history"]
    about = f"{results['head']} head, {split} split ({results['protocol']})"
    title = f"{score['accuracy']:.1%}: {about}"
    plot_confusion(score["confusion"], results["classes"], folder / "confusion.png", title)
    held_out = HeldOut.load(folder, split)
    plot_calibration(*calibration(held_out.probabilities.max(1), held_out.right), folder / "calibration.png", about)
    if history:
        plot_curves(history, folder / "curves.png", f"Training ({results['protocol']})")
    for scan in (record["scan"] for record in history if "scan" in record):
        accuracies = {layer: dict(pairs) for layer, pairs in scan["accuracies"].items()}
        plot_sensitivity(scan["baseline"], accuracies, scan["chosen"], folder / "sensitivity.png")
