"""What `results.json` holds, and the report that is drawn from it."""

import collections
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fer_jax.data.audit import findings
from fer_jax.experiment import pictures
from fer_jax.experiment.experiment import Experiment
from fer_jax.experiment.origin import Origin
from fer_jax.experiment.outcome import Outcome
from fer_jax.experiment.scoring import Predictions
from fer_jax.report.figures import draw_figures
from fer_jax.report.page import write_run_page
from fer_jax.report.suspects import write_suspects
from fer_jax.runtime import devices


def collect(
    experiment: Experiment, origin: Origin, predictions: Predictions, final: Outcome, preparing: dict[str, float]
) -> dict[str, Any]:
    """`final` is the fit of the saved model, and `preparing` the seconds that were spent before any fit."""
    plan, splits = experiment.plan, experiment.held_out

    def scores(block: str | None) -> dict[str, Any]:
        names = experiment.heads.names
        return {head: {split: predictions.score(head, split, block) for split in splits} for head in names}

    fits = [*predictions.outcomes, final] if plan.final else [final]
    trainings = [training for fit in fits for training in fit.trainings]
    seconds = collections.Counter(preparing)
    for fit in fits:
        seconds.update(fit.seconds)
    images = sum(training.images for training in trainings)
    history = [] if experiment.fused else final.trainings[0].history
    partition = plan.final or plan.folds[0]
    return {
        "version": origin.version,
        "code": origin.code,
        "classes": experiment.dataset.classes,
        "protocol": plan.protocol,
        "head": final.head,
        "counts": {
            "train": len(partition.train),
            "validation": len(partition.validation),
            "test": sum(len(fold.test) for fold in plan.folds),
        },
        "scores": scores(None),
        "blocks": {name: scores(name) for name in experiment.sources} if len(experiment.sources) > 1 else {},
        "folds": [fold.score(final.head, splits[-1])["accuracy"] for fold in predictions.by_fold() if plan.final],
        "notes": [*plan.notes, *findings(experiment.dataset, plan), *experiment.notes],
        "head_settings": final.head_settings,
        "kept_epoch": None if experiment.fused else final.trainings[0].kept_epoch,
        "devices": devices.describe(max(training.devices for training in trainings)),
        "flops": sum(training.flops for training in trainings),
        "images_per_second": images / sum(training.seconds for training in trainings) if images else None,
        "seconds": dict(seconds),
        "epoch_seconds": [record["seconds"] for record in history],
        "history": history,
    }


def write_report(config: ConfigDict, experiment: Experiment, folder: Path, results: dict[str, Any]) -> None:
    dataset = experiment.dataset
    shown = config.report.pictures and dataset.has_images
    draw_figures(results, folder)
    if results["folds"] and "test" in experiment.held_out:  # so each sample has been judged by a model that lacked it
        write_suspects(folder, dataset.samples.ids, dataset.classes)
    augmented = (
        pictures.augmented(config, dataset, experiment.plan.folds[0].train) if shown and results["history"] else None
    )
    write_run_page(folder, config, results, dataset.samples if shown else None, augmented)
