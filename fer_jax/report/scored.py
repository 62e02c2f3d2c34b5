"""The folder of a finished run or evaluation, read in one shape, for the tables that take both."""

import dataclasses
import functools
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fer_jax.config import flatten, stored_config
from fer_jax.config.fields import UNIMPORTANT
from fer_jax.config.text import spell
from fer_jax.errors import InputError
from fer_jax.report.heldout import HeldOut
from fer_jax.runtime import files, manifest

EVALUATION = "evaluation.json"  # says what an evaluation's folder has scored, and on what


class Identity(NamedTuple):
    """How a run, and its model's evaluations on other data, are known to belong together."""

    name: str
    digest: str  # of this one model
    recipe: str  # of the config, data and code that it came from, which all seeds share
    seed: int | None = None

    @classmethod
    def of(cls, model: str | os.PathLike[str] | None) -> "Identity":
        name, folder = files.BUNDLED if model is None else os.fspath(model), manifest.model_folder(model)
        if folder.name == "model" and all((folder.parent / f"{n}.json").exists() for n in ("results", "config")):
            return cls.of_run(name, folder.parent)
        digest = files.digest(files.BUNDLED if name == files.BUNDLED else os.fspath(folder.resolve()))
        return cls(name, digest, digest)

    @classmethod
    def of_run(cls, name: str, run: Path) -> "Identity":
        stored, config = files.read_json(run / "config.json"), flatten(stored_config(run))
        fields = sorted((field, value) for field, value in config.items() if field not in ("seed", *UNIMPORTANT))
        recipe = files.digest(fields, stored["data_fingerprint"], stored.get("origin", {}).get("parts"))
        return cls(name, files.digest((run / "results.json").read_bytes()), recipe, config["seed"])

    @classmethod
    def of_loaded(cls, evaluation: Path) -> "Identity":
        """A loaded model does not say where it came from, so it goes by the folder of its evaluation."""
        digest = files.digest(os.fspath(evaluation.resolve()))
        return cls(f"the model of {evaluation.name}", digest, digest)


class Verdicts(NamedTuple):
    """In an order that all which were scored on the same samples share."""

    samples: str  # a digest of the images and their labels
    right: np.ndarray
    groups: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Scored:
    folder: Path
    results: dict[str, Any]
    scores: dict[str, Any]  # by split. An evaluation's counts as its test split
    model: Identity
    data: str
    protocol: str
    settings: dict[str, str]  # as text: a run's config, or an evaluation's model and classes
    restricted: bool = False  # whether the model could choose only among some of its classes

    @classmethod
    def read(cls, folder: Path, name: str) -> "Scored":
        if not ((folder / "results.json").exists() and (folder / "heldout").is_dir()):
            raise InputError(f"{folder} is not the folder of one finished run, sweep or evaluation")
        results = files.read_json(folder / "results.json")
        if (folder / EVALUATION).exists():
            record, restricted = files.read_json(folder / EVALUATION), results["shared_classes"]
            model, data = Identity(**record["model"]), record["data"]
            settings = {"model": model.name, "classes": "shared" if restricted else "all"}
            return cls(folder, results, {"test": results}, model, data, data, settings, restricted)
        config = flatten(stored_config(folder))
        settings = {field: spell(field, value) for field, value in config.items() if field not in UNIMPORTANT}
        scores, data = results["scores"][results["head"]], config["data.path"] or "arrays"
        return cls(folder, results, scores, Identity.of_run(name, folder), data, results["protocol"], settings)

    @property
    def is_run(self) -> bool:
        return "validation" in self.scores

    @functools.cached_property
    def verdicts(self) -> dict[str, Verdicts]:
        return {split: self._verdicts(HeldOut.load(self.folder, split)) for split in self.scores}

    def _verdicts(self, held_out: HeldOut) -> Verdicts:
        names = np.array([name.casefold() for name in self.results["classes"]])[held_out.labels]
        order = np.lexsort((names, held_out.hashes))
        samples = files.digest(held_out.hashes[order], names[order].tolist())
        return Verdicts(samples, held_out.right[order], held_out.groups[order])
