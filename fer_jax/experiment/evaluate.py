"""`fer_jax.evaluate`: a saved model and a data set in, a score out, and a folder with a report if one is wanted."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fer_jax.data.listing import OUTPUT_MARKER
from fer_jax.errors import InputError
from fer_jax.experiment import lease
from fer_jax.inference.evaluation import Data, Evaluation, read_for, score_on
from fer_jax.inference.model import Location, Model, load
from fer_jax.report.heldout import HeldOut, write_predictions
from fer_jax.report.scored import EVALUATION, Identity
from fer_jax.runtime import files

ROUNDING = 0.02  # how far one model's probabilities may differ between machines


def evaluate(
    model: Model | Location | None,
    data: Data,
    *,
    workdir: Location | None = None,
    shared_classes: bool = False,
    classes: Sequence[str] | str | None = None,
    pictures: bool = True,
    votes: Location | None = None,
    layout: str | None = None,
    labels: Any = None,
    faces: str | None = None,
    code: Any = None,
) -> dict[str, Any]:
    """The score on the data's test split, or on all of it if it has none. Classes are matched by name.

    `model` is a run's folder, a loaded model, or None for the bundled one, and `code` is that of `load`. `data` is a
    path, with `votes`, `layout` and `labels` as for `load_dataset`, or what that or `from_arrays` returns.
    Faces are cut from whole photos as they were for training, unless `faces` says otherwise.

    With `shared_classes`, the model chooses only among the classes that the data has too. With `classes`, it chooses
    among those, and only their images are scored. `workdir` gets the score, the predictions and a report, which
    shows some of the images unless `pictures` is false. `compare` takes that folder.
    """
    folder = None if workdir is None else files.locate(workdir)
    if folder:
        _check(folder)
    loaded = model if isinstance(model, Model) else load(model, code)
    source = read_for(loaded, data, votes, faces, layout=layout, labels=labels)
    evaluation = score_on(loaded, source, shared_classes, classes.split(",") if isinstance(classes, str) else classes)
    if folder:
        identity = Identity.of_loaded(folder) if isinstance(model, Model) else Identity.of(model)
        options = {"shared-classes": shared_classes, "classes": classes, "votes": votes, "layout": layout}
        options |= {"labels": labels, "faces": faces, "code": code}
        given_paths = not isinstance(model, Model) and isinstance(data, str | os.PathLike)
        record = {"model": identity._asdict(), "data": source.path, "pictures": pictures}
        _write(folder, evaluation, record, options if given_paths else None)
    return evaluation.score


def _check(folder: Path) -> None:
    if not folder.exists() or (folder / EVALUATION).exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file: --workdir must be a new folder, or that of this evaluation")
    if names := lease.other_files(folder):
        raise InputError(f"{folder} holds other files, such as {names[0]}: choose a new or empty --workdir")


def _write(folder: Path, evaluation: Evaluation, record: dict[str, Any], options: dict[str, Any] | None) -> None:
    from fer_jax.report.figures import draw_evaluation_figures  # Matplotlib is slow to import
    from fer_jax.report.page import evaluate_command, write_evaluation_page

    score, samples, rows = evaluation.score, evaluation.source.samples, evaluation.rows
    held_out = HeldOut.of(samples, rows, evaluation.labels, evaluation.probabilities)
    with lease.create_and_hold(folder):
        _check(folder)  # another launch may have come and gone in between
        if (folder / "results.json").exists():
            stored = files.read_json(folder / EVALUATION)
            if not _holds(folder, held_out, score["classes"]):
                raise InputError(
                    f"{folder} holds an evaluation with other predictions, of {stored['model']['name']} on "
                    f"{stored['data']}: choose another --workdir"
                )
            record["pictures"] &= stored["pictures"]  # once taken out, they stay out
        files.remove_drafts(folder)
        files.write_json(folder / EVALUATION, record)
        (folder / OUTPUT_MARKER).write_bytes(b"")  # so that the plots are never read as data
        held_out.save(folder, "test")
        write_predictions(folder, samples.ids, score["classes"], [(score["split"], 0, held_out)])
        draw_evaluation_figures(score, folder)
        command = evaluate_command(record, options) if options else None
        shown = record["pictures"] and evaluation.source.has_images
        write_evaluation_page(folder, record, score, command, samples if shown else None)
        files.write_json(folder / "results.json", score)  # last, so that it marks the evaluation as finished


def _holds(folder: Path, held_out: HeldOut, classes: list[str]) -> bool:
    """An evaluation is known by its content, so its model and data may move."""
    stored = HeldOut.load(folder, "test")
    return (
        files.read_json(folder / "results.json")["classes"] == classes
        and np.array_equal(stored.hashes, held_out.hashes)
        and np.array_equal(stored.labels, held_out.labels)
        and np.allclose(stored.probabilities, held_out.probabilities, atol=ROUNDING)
    )
