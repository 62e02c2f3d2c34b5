"""One function from a config and a folder to results."""

import logging
import os
import shutil
import time
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fer_jax import data, devices, files
from fer_jax.config import checked
from fer_jax.errors import InputError
from fer_jax.experiment import workdir as workdirs
from fer_jax.experiment.fitting import Fitter, Outcome
from fer_jax.experiment.results import collect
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
    began = time.perf_counter()
    source, plan = _read(config)
    reading = time.perf_counter() - began
    workdirs.check(folder, config, source)

    if not (folder / "results.json").exists():
        fitter = Fitter(config, source, plan.folds)
        with workdirs.claimed(folder, config, source):
            logger.info("Training on %s, in %s", devices.describe(), folder)
            files.write_json(folder / "results.json", _fit_and_score(fitter, plan, folder, reading))
    return files.read_json(folder / "results.json")


def _read(config: ConfigDict) -> tuple[data.Source, data.Plan]:
    wanted = config.data
    if not wanted.path:
        raise InputError("data.path is not set: add --config.data.path=FILE_OR_FOLDER")
    source = data.read(
        wanted.path, votes=wanted.votes, rule=wanted.rule or "majority", size=wanted.size, channels=wanted.channels
    )
    if wanted.rule and source.layout != "ferplus":
        raise InputError(
            f"data.rule asks for FER+ labels, but {wanted.path} has no votes: add --config.data.votes=fer2013new.csv"
        )
    return source, data.plan(source, protocol=wanted.protocol, folds=wanted.folds, limit=wanted.limit, seed=config.seed)


def _fit_and_score(fitter: Fitter, plan: data.Plan, folder: Path, reading: float) -> dict[str, Any]:
    head, outcomes = fitter.config.head.name, []
    if plan.final:
        # One fold's validation rows are another's test rows, so none may choose the head for all.
        head = fitter.heads[0] if head == "best" else head
        outcomes = [_fit_fold(fitter, plan, number, folder, head) for number in range(len(plan.folds))]
        logger.info("Fitting the saved model on all the folds")
    final, model = fitter(plan.final or plan.folds[0], folder, head)
    model.save(folder / "model")

    predictions = Predictions(fitter.source, plan.folds, outcomes or [final])
    predictions.write(folder / "predictions.csv", final.head, fitter.splits)
    results = collect(fitter, plan, predictions, final, reading)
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
