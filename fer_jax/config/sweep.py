"""The runs that a config's `sweep` section stands for."""

import itertools
from typing import Any

from ml_collections import ConfigDict

from fer_jax.config import flatten, preset
from fer_jax.errors import InputError

MOST_RUNS = 10_000


def is_sweep(config: ConfigDict) -> bool:
    return any(config.sweep.values())


def expand(config: ConfigDict) -> list[tuple[dict[str, Any], list[ConfigDict]]]:
    """Each of the cases at each point of the grid: its changes, and its config for each seed."""
    grid, seeds = dict(config.sweep.grid), config.sweep.seeds
    cases = [dict(case) for case in config.sweep.cases] or [{}]
    count = len(cases) * max(len(seeds), 1)
    for name, values in grid.items():
        if not isinstance(values, tuple) or not values:
            raise InputError(f"sweep.grid must give {name} a list of values, not {values!r}")
        count *= len(values)
    if count > MOST_RUNS:
        raise InputError(f"the sweep has {count:,} runs, and the limit is {MOST_RUNS:,}")
    base = {name: value for name, value in flatten(config).items() if not name.startswith("sweep.")}
    if base["data.seed"] is None:
        base["data.seed"] = config.seed  # every seed gets the same splits, or their scores would not compare
    points = [
        case | dict(zip(grid, values, strict=True)) for case in cases for values in itertools.product(*grid.values())
    ]
    by_seed = [{"seed": seed} for seed in dict.fromkeys(seeds)] or [{}]
    return [(point, [preset(base | point | seed) for seed in by_seed]) for point in points]
