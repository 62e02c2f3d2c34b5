"""A trained network with all that it needs to be used again, and its form on disk."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from fer_jax import files, models
from fer_jax.errors import InputError
from fer_jax.models.inputs import Inputs
from fer_jax.models.network import Network

BUNDLED = "bundled"  # stands for the face model that ships in the package


def model_folder(location: str | os.PathLike[str]) -> Path:
    """The saved model of a run, given the run's folder or the model's."""
    if location == BUNDLED:
        return Path(__file__).parent.parent / "bundled"
    for folder in Path(location).expanduser() / "model", Path(location).expanduser():
        if (folder / "model.json").is_file():
            return folder
    raise InputError(f"{location} holds no saved model: expected the folder of a finished run")


@dataclasses.dataclass(frozen=True, eq=False)
class StoredNetwork:
    name: str
    options: dict[str, Any]
    num_classes: int
    inputs: Inputs
    views: str
    variables: dict[str, Any]
    seen: np.ndarray  # hashes of the images that it and its ancestors trained on

    @property
    def module(self) -> Network:
        return models.build(self.name, self.num_classes, self.options)

    def save(self, stem: Path, dtype: Any = np.float32) -> None:
        """Kernels are stored as `dtype`. The small arrays keep their precision."""
        description = {name: getattr(self, name) for name in ("name", "options", "num_classes", "views")}
        flat = flatten_dict(self.variables, sep="/")
        arrays = {path: np.asarray(array, dtype if array.ndim > 1 else np.float32) for path, array in flat.items()}
        files.write_bundle(
            stem, description | {"inputs": dataclasses.asdict(self.inputs)}, arrays | {"seen": self.seen}
        )

    @classmethod
    def of_run(cls, location: str) -> "StoredNetwork":
        folder = model_folder(location)
        if files.read_json(folder / "model.json")["blocks"] != ["network"]:
            raise InputError(f"{location} is a fused model, but a run of one network is needed here")
        return cls.load(folder / "block0")

    @classmethod
    def load(cls, stem: Path) -> "StoredNetwork":
        description, arrays = files.read_bundle(stem)
        stated, seen = description.pop("inputs"), arrays.pop("seen")
        inputs = Inputs(**stated | {name: tuple(stated[name]) for name in ("mean", "std")})
        variables = unflatten_dict({path: array.astype(np.float32) for path, array in arrays.items()}, sep="/")
        return cls(**description, inputs=inputs, variables=variables, seen=seen)
