"""The plots in the folder of a run or an evaluation, drawn from its results."""

import logging
from collections.abc import Sequence
from pathlib import Path

from fer_jax.metrics import calibration
from fer_jax.report import text
from fer_jax.report.heldout import HeldOut
from fer_jax.report.plots import plot_calibration, plot_confusion, plot_curves, plot_sensitivity
from fer_jax.runtime import fonts

logger = logging.getLogger(__name__)


def draw_figures(results: text.Results, folder: Path) -> None:
    (split, score), history = text.headline(results), results["history"]
    about = f"{results['head']} head, {split} split ({results['protocol']})"
    _draw_score(score, results["classes"], HeldOut.load(folder, split), folder, about)
    if history:
        plot_curves(history, folder / "curves.png", f"Training ({results['protocol']})")
    for scan in (record["scan"] for record in history if "scan" in record):
        accuracies = {layer: dict(pairs) for layer, pairs in scan["accuracies"].items()}
        plot_sensitivity(scan["baseline"], accuracies, scan["chosen"], folder / "sensitivity.png")


def draw_evaluation_figures(score: text.Score, folder: Path) -> None:
    _draw_score(score, score["classes"], HeldOut.load(folder, "test"), folder, text.scored_images(score))


def _draw_score(score: text.Score, classes: Sequence[str], held_out: HeldOut, folder: Path, about: str) -> None:
    title = f"{score['accuracy']:.1%}: {about}"
    plot_confusion(score["confusion"], classes, folder / "confusion.png", title)
    if missing := fonts.fonts_for("".join(classes)).missing:
        plot_confusion(score["confusion"], classes, folder / "confusion.svg", title)
        logger.warning(
            "No font on this machine has some characters of the classes' names, such as %r, so confusion.png numbers "
            "those classes. confusion.svg and the report leave the names to the reader's fonts. %s",
            min(missing),
            fonts.ADVICE,
        )
    plot_calibration(*calibration(held_out.probabilities.max(1), held_out.right), folder / "calibration.png", about)
