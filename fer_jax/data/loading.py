"""Recognises a layout, and hands it to its reader."""

import os
from pathlib import Path

from fer_jax.data.fer2013 import pixel_table, read_fer2013
from fer_jax.data.protocols import plan
from fer_jax.data.samples import SPLITS, Dataset, Source
from fer_jax.data.synthetic import read_synthetic
from fer_jax.errors import InputError

Location = str | os.PathLike[str]


def load_dataset(
    path: Location,
    *,
    votes: Location | None = None,
    rule: str = "majority",
    size: int | None = None,
    channels: int | None = None,
    limit: int | None = None,
    seed: int = 0,
) -> Dataset:
    """Train, validation and test splits: the data's own, with any missing one drawn from `seed`.

    `limit` caps the samples in each split. The other arguments are those of `read`.
    """
    source = read(path, votes=votes, rule=rule, size=size, channels=channels)
    chosen = plan(source, limit=limit, seed=seed)
    splits = {name: source.samples.take(getattr(chosen.folds[0], name)) for name in SPLITS}
    return Dataset(splits, source.classes, chosen.protocol, chosen.notes)


def read(
    path: Location,
    *,
    votes: Location | None = None,
    rule: str = "majority",
    size: int | None = None,
    channels: int | None = None,
) -> Source:
    if path == "synthetic":
        return read_synthetic(size, channels)
    if table := pixel_table(Path(path)):
        return read_fer2013(table, size, channels)
    raise InputError(f"{path} has no pixels column")
