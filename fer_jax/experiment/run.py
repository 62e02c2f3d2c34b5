"""One function from a config and a folder to results."""

import collections
import logging
import os
import shutil
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fer_jax import data, devices, files
from fer_jax.config import checked
from fer_jax.errors import InputError
from fer_jax.experiment import workdir as workdirs
from fer_jax.experiment.fitting import Fitter, Outcome, timed
from fer_jax.experiment.scoring import Predictions
from fer_jax.report.figures import draw_figures

logger = logging.getLogger(__name__)


def run(config: ConfigDict, workdir: str | os.PathLike[str]) -> dict[str, Any]:
    """Trains, scores and saves into `workdir`, and returns what it writes to `results.json`.

    An interrupted run goes on where it stopped, and a finished one only returns its results.
    """
    devices.setup()
    config, folder = checked(config), Path(workdir).expanduser()
    workdirs.check(folder, config)
    seconds: dict[str, float] = collections.defaultdict(float)
    with timed(seconds, "data"):
        source, plan = _read(config)
    workdirs.check(folder, config, source)

    if not (folder / "results.json").exists():
        fitter = Fitter(config, source, plan.folds)
        with workdirs.claimed(folder, config, source):
            for note in plan.notes:
                logger.info(note)
            files.write_json(folder / "results.json", _fit_and_score(fitter, plan, folder, seconds))
    return files.read_json(folder / "results.json")


def _read(config: ConfigDict) -> tuple[data.Source, data.Plan]:
    wanted = config.data
    if not wanted.path:
        raise InputError("data.path is not set: add --config.data.path=FILE_OR_FOLDER")
    source = data.read(
        wanted.path,
        votes=wanted.votes,
        rule=wanted.rule or "majority",
        size=wanted.size,
        channels=wanted.channels,
    )
    if wanted.rule and source.layout != "ferplus":
        raise InputError(
            f"data.rule asks for FER+ labels, but {wanted.path} has no votes: add --config.data.votes=fer2013new.csv"
        )
    return source, data.plan(
        source, protocol=wanted.protocol, folds=wanted.folds, limit=wanted.limit, seed=config.seed
    )


def _fit_and_score(
    fitter: Fitter, plan: data.Plan, folder: Path, seconds: dict[str, float]
) -> dict[str, Any]:
    config, source, head = fitter.config, fitter.source, fitter.config.head.name
    if plan.final and head == "best":
        head = fitter.heads[
            0
        ]  # one fold's validation rows are another's test rows, so none may choose for all
    outcomes = (
        [_fit_fold(fitter, plan, number, folder, head) for number in range(len(plan.folds))]
        if plan.final
        else []
    )
    if plan.final:
        logger.info("Fitting the saved model on all the folds")
    final, model = fitter(plan.final or plan.folds[0], folder, head)
    model.save(folder / "model")

    predictions = Predictions(source, plan.folds, outcomes or [final])
    predictions.write(folder / "predictions.csv", final.head, fitter.splits)
    fits = [*outcomes, final]
    for stage, spent in (item for outcome in fits for item in outcome.seconds.items()):
        seconds[stage] += spent
    trainer, first = fitter.trainer, plan.final or plan.folds[0]
    images = len(fits) * config.train.epochs * trainer.steps_per_epoch * trainer.batch_size
    results = {
        "classes": source.classes,
        "protocol": plan.protocol,
        "head": final.head,
        "counts": {
            "train": len(first.train),
            "validation": len(first.validation),
            "test": sum(len(fold.test) for fold in plan.folds),
        },
        "scores": {
            name: {split: predictions.score(name, split) for split in fitter.splits} for name in fitter.heads
        },
        "folds": predictions.fold_accuracies(final.head, fitter.splits[-1]) if plan.final else [],
        "notes": [*plan.notes, *_notes(fitter, first)],
        "head_settings": final.head_settings,
        "kept_epoch": final.kept_epoch,
        "devices": devices.describe(),
        "flops": len(fits) * trainer.flops(),
        "images_per_second": images / seconds["train"] if images else None,
        "seconds": seconds,
        "epoch_seconds": [record["seconds"] for record in final.history],
        "history": final.history,
    }
    draw_figures(results, folder)
    return results


def _fit_fold(fitter: Fitter, plan: data.Plan, number: int, folder: Path, head: str) -> Outcome:
    """A finished fold leaves only its outcome and events, and is never fitted again."""
    home = folder / "folds" / str(number)
    if not (home / "outcome.json").exists():
        logger.info("Fold %d of %d", number + 1, len(plan.folds))
        fitter(plan.folds[number], home, head)[0].save(home / "outcome")
    shutil.rmtree(home / "checkpoints", ignore_errors=True)
    return Outcome.load(home / "outcome")


def _notes(fitter: Fitter, partition: data.Partition) -> list[str]:
    weights = fitter.config.model.weights
    notes = [f"The network started from {weights}." if weights else "The network was trained from scratch."]
    if left_out := len(partition.train) - len(fitter.training_rows(partition)):
        notes.append(
            f"{left_out} training images that are flat, or repeated with another label, were left out."
        )
    return notes
