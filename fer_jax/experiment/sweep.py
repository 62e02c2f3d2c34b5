"""Many runs from one config, with one table at the end."""

import logging
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fer_jax.config.sweep import expand, row_folder, row_name
from fer_jax.errors import DivergedError, InputError
from fer_jax.experiment import workdir as workdirs
from fer_jax.experiment.finished import check_finished
from fer_jax.experiment.given import REPLACED_FIELDS, Given
from fer_jax.experiment.outcome import Seconds
from fer_jax.experiment.pipeline import prepare, run_pipeline
from fer_jax.experiment.workers import Workers
from fer_jax.report.compare import compare_sweep
from fer_jax.report.page import write_sweep_page
from fer_jax.report.rows import Row
from fer_jax.report.scored import Scored
from fer_jax.runtime import files

logger = logging.getLogger(__name__)


def run_sweep(config: ConfigDict, folder: Path, given: Given, workers: Workers) -> dict[str, Any]:
    """Each run has a folder inside `folder`, named by a hash of its changes, and resumes as any run does."""
    workdirs.check(folder, config)
    rows = {row_folder(changes): (changes, configs) for changes, configs in expand(config)}
    replaced = {field for field, part in zip(REPLACED_FIELDS, given, strict=True) if part is not None}
    for name, (changes, (first, *_)) in rows.items():
        if clash := replaced & changes.keys():
            raise InputError(f"the sweep varies {min(clash)}, but an argument of run takes the place of that")
        _check(first, folder / f"{name}-{first.seed}", given)  # a mistake in the last row shows before the first trains

    scored: dict[str, Row] = {}
    diverged = []
    with workdirs.claimed(folder, config):
        for number, (name, (changes, configs)) in enumerate(rows.items(), 1):
            title, finished = row_name(changes), []
            for each in configs:
                logger.info("Row %d of %d, seed %d: %s", number, len(rows), each.seed, title)
                try:
                    run_pipeline(each, home := folder / f"{name}-{each.seed}", given, workers)
                    finished.append(Scored.read(home, title))
                except DivergedError as error:  # an answer in itself, in a sweep over learning rates
                    diverged.append(f"Seed {each.seed} with {title} is left out: {error}.")
            if finished:
                scored[title] = Row(title, finished, of_sweep=True)
        if not scored:
            raise DivergedError(" ".join(diverged))
        table, notes = compare_sweep(list(scored.values()))
        runs = {title: [seed.folder.name for seed in row.seeds] for title, row in scored.items()}
        results = {"table": table, "notes": notes + diverged, "runs": runs, "diverged": diverged}
        write_sweep_page(folder, config, results, scored)
        files.write_json(folder / "results.json", results)
    return results


def _check(config: ConfigDict, folder: Path, given: Given) -> None:
    if workdirs.is_finished(folder, config):
        check_finished(config, folder, given)
    else:
        prepare(config, folder, given, Seconds())
