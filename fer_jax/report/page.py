"""`report.html`: one file, without scripts or links to anything outside it."""

import base64
import csv
import io
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from ml_collections import ConfigDict
from PIL import Image

from fer_jax.config import differences, flatten, load_config, network_settings, preset_names
from fer_jax.config.text import spell
from fer_jax.report import suspects, text
from fer_jax.report.compare import without_fields
from fer_jax.report.heldout import HeldOut
from fer_jax.report.rows import Row
from fer_jax.runtime import files
from fer_jax.runtime.code import is_reference

SHOWN = 24  # of the mistakes, and of the doubtful labels
FEW_SAMPLES = 200


def write_run_page(
    folder: Path, config: ConfigDict, results: text.Results, samples: Any = None, augmented: np.ndarray | None = None
) -> None:
    """Given the data set's `samples`, it shows those with doubtful labels, and the most confident mistakes."""
    (split, score), classes = text.headline(results), results["classes"]
    held_out, doubts, listed = HeldOut.load(folder, split), None, np.zeros(0, int)
    if (path := folder / suspects.NAME).exists():
        _, *lines = csv.reader(io.StringIO(path.read_text(encoding="utf-8")))
        listed = suspects.suspects(held_out.labels, held_out.probabilities)[:SHOWN]
        rows = [[*line[:3], f"{float(line[4]):.0%}"] for line in lines[:SHOWN]]
        doubts = {
            "file": suspects.NAME,
            "count": len(lines),
            "table": [["sample", "label", "taken for", "confidence"], *rows],
            "pictures": _shown(held_out, listed, samples, classes),
        }
    mistakes = _mistakes(held_out)
    _write(
        folder,
        "run.html",
        command(config),
        results=results,
        split=split,
        score=score,
        caveats=[*results["notes"], *_caveats(results)],
        suspects=doubts,
        wrong=_shown(held_out, mistakes[~np.isin(mistakes, listed)], samples, classes),
        augmented=[] if augmented is None else [[_picture(image) for image in row] for row in augmented],
        figures=_figures(folder),
    )


def write_evaluation_page(
    folder: Path, record: Mapping[str, Any], score: text.Score, repeat: str | None, samples: Any = None
) -> None:
    """`repeat` is its command, if it has one. Given the data set's `samples`, it shows the most confident mistakes."""
    held_out = HeldOut.load(folder, "test")
    _write(
        folder,
        "evaluation.html",
        repeat,
        record=record,
        score=score,
        caveats=[*score["notes"], *_on_few_samples(score)],
        wrong=_shown(held_out, _mistakes(held_out), samples, score["classes"]),
        figures=_figures(folder),
    )


def write_sweep_page(folder: Path, config: ConfigDict, results: text.Results, rows: Mapping[str, Row]) -> None:
    notes = dict.fromkeys(note for row in rows.values() for note in row.first.results["notes"])
    ranked = [rows[line[0]] for line in results["table"][1:]]
    _write(
        folder,
        "sweep.html",
        command(config),
        ranking=without_fields(results["table"]),
        caveats=[*results["notes"], *notes],
        rows=[(row, _figures(row.first.folder)) for row in ranked],
    )


def evaluate_command(record: Mapping[str, Any], options: Mapping[str, Any]) -> str | None:
    """The command that repeats an evaluation, or None if one of its `options` cannot be typed."""
    words = [f"--model={record['model']['name']}", record["data"], *["--no-pictures"] * (not record["pictures"])]
    for name, value in options.items():
        if name == "classes" and isinstance(value, list | tuple):
            value = ",".join(map(str, value))
        if isinstance(value, str | os.PathLike):
            words.append(f"--{name}={os.fspath(value)}")
        elif value is True:
            words.append(f"--{name}")
        elif value not in (None, False):
            return None
    return f"fer-jax evaluate {shlex.join(words)}"


def command(config: ConfigDict) -> str:
    """The command that repeats a run, from the preset that needs the fewest changes."""
    wanted, options = flatten(config), []
    for start in preset_names():
        changes = differences(load_config(start), config)
        if not changes.keys() <= wanted.keys():  # an option of the preset's network cannot be unset
            continue
        if is_reference(config.model.name or ""):  # which starts without the preset's widths, depths and dropout
            changes |= {f"model.{name}": (None, value) for name, value in network_settings(config).items()}
        options.append([f"--config={start}", *(f"--config.{name}={spell(name, wanted[name])}" for name in changes)])
    shortest = min(options, key=len)
    return "fer-jax train " + " \\\n  ".join(map(shlex.quote, shortest))


def _caveats(results: text.Results) -> list[str]:
    (split, score), caveats = text.headline(results), []
    if seen := score["count"] - score["count_unseen"]:
        without = text.percent(score["accuracy_unseen"])
        caveats.append(f"The model trained on {seen:,} of the {split} images. The accuracy on the rest is {without}.")
    if split == "validation":
        caveats.append("The test split was not scored. This split made the run's choices, so its score is flattering.")
    return caveats + _on_few_samples(score)


def _on_few_samples(score: text.Score) -> list[str]:
    return [f"Only {score['count']} images were scored: go by the interval."] * (score["count"] < FEW_SAMPLES)


def _mistakes(held_out: HeldOut) -> np.ndarray:
    """Their places, the most confident first."""
    wrong = np.flatnonzero(~held_out.right)
    return wrong[np.argsort(-held_out.probabilities[wrong].max(1), kind="stable")]


def _shown(held_out: HeldOut, places: np.ndarray, samples: Any, classes: Sequence[str]) -> list[dict[str, Any]] | None:
    if samples is None:
        return None
    return [
        {
            "picture": _picture(samples.images[held_out.rows[i]]),
            "id": str(samples.ids[held_out.rows[i]]),
            "label": classes[held_out.labels[i]],
            "prediction": classes[held_out.probabilities[i].argmax()],
            "confidence": held_out.probabilities[i].max(),
        }
        for i in places[:SHOWN]
    ]


def _figures(folder: Path) -> Mapping[str, str]:
    """A plot has an SVG beside its PNG where that lacks some names, and the page then shows the SVG."""
    kinds = {"*.png": "png", "confusion.svg": "svg+xml"}
    return {path.stem: _data_url(path.read_bytes(), kinds[name]) for name in kinds for path in folder.glob(name)}


def _picture(image: np.ndarray) -> str:
    encoded = io.BytesIO()
    Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image).save(encoded, "JPEG", quality=92)
    return _data_url(encoded.getvalue(), "jpeg")


def _data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _write(folder: Path, template: str, repeat: str | None, **values: Any) -> None:
    loader = jinja2.PackageLoader("fer_jax.report")
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    page = pages.get_template(template).render(name=folder.resolve().name, command=repeat, text=text, **values)
    with files.replacing(folder / "report.html") as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
