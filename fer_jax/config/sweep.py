"""The runs that a config's `sweep` section stands for."""

import itertools
from typing import Any

from ml_collections import ConfigDict

from fer_jax.config import flatten, preset
from fer_jax.config.text import spell
from fer_jax.errors import InputError
from fer_jax.runtime import files

MOST_RUNS = 10_000


def is_sweep(config: ConfigDict) -> bool:
    return any(config.sweep.values())


def expand(config: ConfigDict) -> list[tuple[dict[str, Any], list[ConfigDict]]]:
    """Each row's changes, and its config for each seed."""
    base = {name: value for name, value in flatten(config).items() if not name.startswith("sweep.")}
    if base["data.seed"] is None:
        base["data.seed"] = config.seed  # every seed gets the same splits, or their scores would not compare
    by_seed = [{"seed": seed} for seed in dict.fromkeys(config.sweep.seeds)] or [{}]
    return [(point, [preset(base | point | seed) for seed in by_seed]) for point in points(config)]


def points(config: ConfigDict) -> list[dict[str, Any]]:
    """The changes of each row: each of the cases at each point of the grid."""
    grid, cases = dict(config.sweep.grid), [dict(case) for case in config.sweep.cases] or [{}]
    count = len(cases) * max(len(config.sweep.seeds), 1)
    for name, values in grid.items():
        if not isinstance(values, tuple) or not values:
            raise InputError(f"sweep.grid must give {name} a list of values, not {values!r}")
        count *= len(values)
    if count > MOST_RUNS:
        raise InputError(f"the sweep has {count:,} runs, and the limit is {MOST_RUNS:,}")
    return [
        case | dict(zip(grid, values, strict=True)) for case in cases for values in itertools.product(*grid.values())
    ]


def row_name(changes: dict[str, Any]) -> str:
    """What a table calls the row: its changes, as they are typed on a command line."""
    return ", ".join(f"{name}={spell(name, value)}" for name, value in changes.items()) or "baseline"


def row_folder(changes: dict[str, Any]) -> str:
    """The folders of the row's runs start with this, and end with the seed."""
    return files.digest(sorted(changes.items()))[:6]
