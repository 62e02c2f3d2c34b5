"""A run's folder belongs to one config, one data set and one process."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ml_collections import ConfigDict

from fer_jax.config import differences, stored_config
from fer_jax.config.fields import UNIMPORTANT
from fer_jax.config.sweep import is_sweep
from fer_jax.data import Source
from fer_jax.errors import InputError
from fer_jax.experiment import lease
from fer_jax.experiment.dataset import fingerprint
from fer_jax.experiment.origin import Origin
from fer_jax.runtime import files
from fer_jax.runtime.code import without_folder


def is_finished(folder: Path, config: ConfigDict) -> bool:
    check(folder, config)
    return (folder / "results.json").exists()


def check(folder: Path, config: ConfigDict, dataset: Source | None = None, origin: Origin | None = None) -> None:
    """Refuses a folder that holds anything but a run of this config, with this data and code if they are given."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file: --workdir must be a new folder, or that of this run")
    try:
        stored_data = files.read_json(folder / "config.json")["data_fingerprint"]
    except (InputError, KeyError) as error:
        if names := lease.other_files(folder):
            cause = f" ({error})" if "config.json" in names and isinstance(error, InputError) else ""
            raise InputError(
                f"{folder} holds other files, such as {names[0]}{cause}: choose a new or empty --workdir"
            ) from None
        return
    stored = stored_config(folder)
    # A sweep may grow or shrink, since each of its runs has a folder of its own.
    free = (*UNIMPORTANT, "sweep.") if is_sweep(config) and is_sweep(stored) else UNIMPORTANT
    changed = {
        name: (before, now)
        for name, (before, now) in differences(stored, config).items()
        if not name.startswith(free) and not (name in ("model.name", "train.loss") and _only_moved(before, now))
    }
    if changed:
        listed = "; ".join(f"{name} was {before!r} and is now {now!r}" for name, (before, now) in changed.items())
        raise InputError(f"{folder} holds the run of another config ({listed}): choose another --workdir")
    if dataset and stored_data != fingerprint(dataset):
        raise InputError(
            f"{folder} holds a run on other data: the images, labels or splits in {dataset.path} are not those that "
            f"{stored.data.path or 'the arrays'} had when it began. Choose another --workdir"
        )
    if origin and (begun := Origin.stored(folder)) and (edited := origin.changed_since(begun)):
        raise InputError(f"{folder} holds a run from before {' and '.join(edited)} changed: choose another --workdir")


@contextmanager
def claimed(
    folder: Path, config: ConfigDict, dataset: Source | None = None, origin: Origin | None = None
) -> Iterator[None]:
    """Holds the folder for this run, and records what the run is."""
    check(folder, config, dataset, origin)
    with lease.create_and_hold(folder):
        check(folder, config, dataset, origin)  # another launch may have come and gone in between
        files.remove_drafts(folder)
        if (folder / "config.json").exists():  # what the run began with stays on record
            record = files.read_json(folder / "config.json")
        else:
            record = {"data_fingerprint": dataset and fingerprint(dataset)}
            record |= {"origin": dataclasses.asdict(origin)} if origin else {}
        files.write_json(folder / "config.json", record | config.to_dict())
        yield


def _only_moved(before: str | None, now: str | None) -> bool:
    return without_folder(before or "") == without_folder(now or "")
