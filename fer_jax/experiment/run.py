"""One function from a config and a folder to results."""

import functools
import logging
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fer_jax import data, devices, files
from fer_jax.config import checked, stored_config
from fer_jax.config.sweep import is_sweep
from fer_jax.errors import InputError
from fer_jax.experiment import pictures
from fer_jax.experiment import workdir as workdirs
from fer_jax.experiment.fitting import Fitter, Outcome
from fer_jax.experiment.results import collect
from fer_jax.experiment.scoring import Predictions
from fer_jax.experiment.sweep import run_sweep
from fer_jax.report.figures import draw_figures
from fer_jax.report.page import write_run_page

logger = logging.getLogger(__name__)


def run(config: ConfigDict, workdir: str | os.PathLike[str]) -> dict[str, Any]:
    """Trains, scores and saves into `workdir`, and returns what it writes to `results.json`.

    An interrupted run goes on where it stopped, and a finished one only returns its results.
    """
    devices.setup()
    config, folder = checked(config), Path(workdir).expanduser()
    return run_sweep(config, folder, _prepare) if is_sweep(config) else _prepare(config, folder)()


def _prepare(config: ConfigDict, folder: Path) -> Callable[[], dict[str, Any]]:
    """Makes every check of a run, and changes nothing. What it returns does the run."""
    workdirs.check(folder, config)
    began, stored = time.perf_counter(), functools.partial(files.read_json, folder / "results.json")
    before = stored_config(folder) if (folder / "results.json").exists() else None
    # A finished run's report can lose its pictures, but the plain command never brings them back.
    finished = before is not None and (config.report.pictures or not before.report.pictures)
    try:
        source, plan = _read(config)
    except InputError:
        if before and finished and config.data.path == before.data.path:
            return stored  # its data has gone since
        raise
    reading = time.perf_counter() - began
    workdirs.check(folder, config, source)
    if finished:
        return stored
    fitter = None if before else Fitter(config, source, plan.folds)

    def execute() -> dict[str, Any]:
        with workdirs.claimed(folder, config, source):
            results = _fit_and_score(fitter, plan, folder, reading) if fitter else stored()
            _report(config, source, plan, folder, results)
            files.write_json(folder / "results.json", results)  # last, so that it marks the run as finished
        return stored()

    return execute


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
    seed = config.seed if wanted.seed is None else wanted.seed
    return source, data.plan(source, protocol=wanted.protocol, folds=wanted.folds, limit=wanted.limit, seed=seed)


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
    predictions.write(folder, final.head, fitter.splits)
    return collect(fitter, plan, predictions, final, reading)


def _fit_fold(fitter: Fitter, plan: data.Plan, number: int, folder: Path, head: str) -> Outcome:
    """A finished fold leaves only its outcome and events, and is never fitted again."""
    home = folder / "folds" / str(number)
    if not (home / "outcome.json").exists():
        logger.info("Fold %d of %d", number + 1, len(plan.folds))
        fitter(plan.folds[number], home, head)[0].save(home / "outcome")
    shutil.rmtree(home / "checkpoints", ignore_errors=True)
    return Outcome.load(home / "outcome")


def _report(config: ConfigDict, source: data.Source, plan: data.Plan, folder: Path, results: dict[str, Any]) -> None:
    draw_figures(results, folder)
    shown = config.report.pictures
    augmented = pictures.augmented(config, source, plan.folds[0].train) if shown and results["history"] else None
    write_run_page(folder, config, results, source.samples if shown else None, augmented)
