"""Photos, tables and video in; one record a face out."""

import contextlib
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fer_jax.data.faces import are_expressions, mode_for
from fer_jax.errors import InputError
from fer_jax.faces.detectors import Choice
from fer_jax.faces.finder import FaceFinder
from fer_jax.inference.annotate import Annotator
from fer_jax.inference.locate import BoxFinder, Crop, Failure, Located, Locator
from fer_jax.inference.media import Picture, list_inputs, picture_count
from fer_jax.inference.model import Model, open_model, stored_views
from fer_jax.inference.tracks import TrackReport

logger = logging.getLogger(__name__)

Record = dict[str, Any]
Writer = Annotator | TrackReport
KEYS = "source", "frame", "time", "box", "label", "probabilities", "track", "landmarks", "unfamiliar"
MANY_VIEWS = 3200  # pictures × the model's views of each. From here on, JAX's speed makes up for its slower start
BATCH, HELD_BYTES = 256, 2**26  # pictures wait for their faces' turn until there is this much of either


def predict(
    inputs: Any,
    model: Any = None,
    *,
    cropped: bool | None = None,
    detector: BoxFinder | Choice = None,
    boxes: Sequence[Sequence[float]] | None = None,
    min_face: int | None = None,
    annotate: str | os.PathLike[str] | None = None,
    report: str | os.PathLike[str] | None = None,
    explain: bool = False,
    code: Any = None,
) -> Iterator[Record]:
    """Yields a record for each face in `inputs`: a path, a folder, `camera`, an RGB array, or a list of them.

    `model` is a run's folder or a loaded model, and by default the bundled one. docs/predict.md describes the
    records and the options. An input that cannot be read gives a record with an `error`, and the rest go on.
    """
    marked, reported = (None if folder is None else Path(folder).expanduser() for folder in (annotate, report))
    listed = list_inputs(inputs, [folder for folder in (marked, reported) if folder])
    if not hasattr(model, "predict_proba"):
        many = sum(map(picture_count, listed)) * stored_views(model) >= MANY_VIEWS
        model = open_model(model, in_jax=many, code=code)
    if not model.takes_images:
        raise InputError("this model was fitted on embeddings, not pictures: pass those to its predict_proba")
    if boxes is not None:
        detector = lambda _: boxes  # noqa: E731
    own, named = (detector, None) if callable(detector) else (None, detector)
    finder = FaceFinder(_mode(model, cropped, bool(named)), named, min_face)
    writers: list[Writer] = [Annotator(marked)] if marked else []
    writers += [TrackReport(reported, model.classes)] if reported else []
    locate = Locator(model.size, model.channels, finder, None if cropped else own, keep_pixels=bool(writers))
    return _records(locate(listed), model, writers, explain)


def _mode(model: Model, cropped: bool | None, has_detector: bool) -> str:
    """Pictures are cut as the model's training data was, unless the caller says otherwise."""
    if cropped is not None:
        return "cropped" if cropped else "detect"
    mode = model.faces or mode_for("auto", are_expressions(model.classes))
    return "auto" if has_detector and mode == "cropped" else mode


def _records(
    found: Iterable[Located | Failure], model: Model, writers: list[Writer], explain: bool
) -> Iterator[Record]:
    with contextlib.ExitStack() as stack:
        for writer in writers:
            stack.callback(writer.close)
        for batch in _batches(found):
            crops = [crop.pixels for each in batch if isinstance(each, Located) for crop in each.crops]
            verdicts = iter(_verdicts(model, np.stack(crops), explain) if crops else [])
            for each in batch:
                if isinstance(each, Failure):
                    logger.warning("%s", each.error)
                    yield dict.fromkeys(KEYS) | {"source": each.source, "error": str(each.error)}
                    continue
                blank = _blank(each.picture)
                faces = [blank | _place(crop) | next(verdicts) for crop in each.crops]
                for writer in writers:
                    writer.add(each.picture, faces)
                yield from faces or [blank]


def _blank(picture: Picture) -> Record:
    time = None if picture.time is None else round(picture.time, 3)
    return dict.fromkeys(KEYS) | {"source": picture.source, "frame": picture.frame, "time": time}


def _place(crop: Crop) -> Record:
    landmarks = None if crop.face.landmarks is None else crop.face.landmarks.round(1).tolist()
    return {"box": list(crop.box), "track": crop.track, "landmarks": landmarks}


def _verdicts(model: Model, crops: np.ndarray, explain: bool) -> list[Record]:
    probabilities, unfamiliar = model.assess(crops)
    verdicts = [
        {
            "label": model.classes[row.argmax()],
            "probabilities": dict(zip(model.classes, row.tolist(), strict=True)),
            "unfamiliar": None if unfamiliar is None else bool(unfamiliar[number]),
        }
        for number, row in enumerate(probabilities.astype(float).round(6))
    ]
    if not explain:
        return verdicts
    from fer_jax.inference.explain import explanations

    return [verdict | more for verdict, more in zip(verdicts, explanations(model, crops), strict=True)]


def _batches(found: Iterable[Located | Failure]) -> Iterator[list[Located | Failure]]:
    batch, size, held = [], 0, 0
    for each in found:
        batch.append(each)
        if isinstance(each, Located):
            size, held = size + max(len(each.crops), 1), held + each.picture.image.nbytes
            if size >= BATCH or held >= HELD_BYTES or each.urgent:
                yield batch
                batch, size, held = [], 0, 0
    yield batch
