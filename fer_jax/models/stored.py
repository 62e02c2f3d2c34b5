"""A trained network with all that it needs to be used again, and its form on disk.

That is `STEM.json`, the weights in `STEM.safetensors`, and in `STEM.onnx` a graph that takes the weights as inputs.
"""

import dataclasses
import functools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from fer_jax.data.seen import Seen
from fer_jax.errors import InputError
from fer_jax.models.contract import Network, in_precision
from fer_jax.models.inputs import VIEWS, Inputs
from fer_jax.runtime import files, manifest

logger = logging.getLogger(__name__)

Arrays = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class WithoutCode:
    """Stands for a user's `Network` in a saved model, whose code has not been named."""

    description: dict[str, Any]
    built_in = False

    @property
    def name(self) -> str:
        return self.description["name"]


@dataclasses.dataclass(frozen=True, eq=False)
class StoredNetwork:
    network: Any  # a `Network`, or `WithoutCode`
    inputs: Inputs
    views: str
    variables: dict[str, Any]
    seen: Seen  # the images that it and its ancestors trained on
    precision: str = "float32"  # of the products that make its features
    graph: Any = None  # its ONNX graph, or as text why it has none, or None until `converted` has tried

    @property
    def has_code(self) -> bool:
        """Whether it can run in JAX."""
        return isinstance(self.network, Network)

    @property
    def width(self) -> int:
        """Of its features."""
        if not self.has_code:
            from fer_jax.graphs.builder import output_shape

            self.require_runnable("the saved model")
            return output_shape(self.graph, "features")[0]
        x = jax.ShapeDtypeStruct((1, *self.inputs.network_shape), np.float32)
        return jax.eval_shape(self.network.apply, self.variables, x)[1]["features"].shape[1]

    def require_runnable(self, location: Any) -> None:
        if not self.has_code and isinstance(self.graph, str):
            raise InputError(
                f"{location} has no graph of its network {self.network.name}, since {self.graph}. A saved model never "
                "runs code by itself: name the code, as fer_jax.load(run, code='FILE.py:Class') or --code FILE.py:Class"
            )

    @functools.cached_property
    def converted(self) -> "StoredNetwork":
        """With its `graph` set. ONNX Runtime must give what JAX gives, or that is a reason for having none."""
        if self.graph is not None:
            return self
        from fer_jax.graphs.convert import disagreement

        shape, variables = self.inputs.network_shape, _flatten(self.variables)
        graph = _convert(self.network, variables, shape, self.precision)
        if not isinstance(graph, str):
            x = self.inputs.normalise(np.random.default_rng(0).random((3, *shape), np.float32))
            graph = disagreement(graph, _as_function(self.network, self.precision), variables, np.array(x)) or graph
        if isinstance(graph, str):
            logger.warning("The network %s is saved without an ONNX graph, since %s", self.network.name, graph)
        return dataclasses.replace(self, graph=graph)

    def save(self, stem: Path, dtype: Any = None) -> None:
        """`dtype` narrows the kernels on disk. The small arrays keep their precision."""
        from fer_jax.graphs.running import write_graph

        stored = self.converted
        write_graph(stem, None if isinstance(stored.graph, str) else stored.graph)
        files.write_bundle(stem, *stored.as_bundle(dtype))

    def as_bundle(self, dtype: Any = None) -> tuple[dict[str, Any], Arrays]:
        """All but the graph, as JSON and arrays."""
        variables = _flatten(self.variables)
        arrays = {path: _storable(array, dtype) for path, array in variables.items()}
        # As matrices, the views need no JAX. The first is the image as it is, and the rest are averaged.
        pairs = np.array([self.inputs.resampling(view) for view in [*VIEWS["single"], *VIEWS[self.views]]])
        arrays["resampling"], places = np.unique(pairs.reshape(-1, *pairs.shape[2:]), axis=0, return_inverse=True)
        description = {
            "network": self.network.description,
            "built_in": self.network.built_in,
            "inputs": dataclasses.asdict(self.inputs),
            "views": self.views,
            "resampling": places.reshape(-1, 2).tolist(),
            "precision": self.precision,
            "no_graph": self.graph if isinstance(self.graph, str) else None,
            "variables": {path: array.dtype.name for path, array in variables.items()},
        }
        return description, arrays | self.seen.arrays()

    @classmethod
    def from_bundle(cls, description: dict[str, Any], arrays: Arrays, code: Any = None) -> "StoredNetwork":
        """`code` is a user's class, module or `FILE.py:Class`. A built-in network needs none, and ignores it."""
        description = from_format_1(description, arrays) if "layers" in description else description
        stated = description["inputs"]
        inputs = Inputs(**stated | {name: tuple(stated[name]) for name in ("mean", "std")})
        flat = {
            path: arrays[path].astype(jnp.dtype(dtype), copy=False) for path, dtype in description["variables"].items()
        }
        network: Any = WithoutCode(description["network"])
        if description["built_in"] or code is not None:
            network = Network.from_description(network.description, None if description["built_in"] else code)
        variables: dict[str, Any] = {"params": {}, "batch_stats": {}} | _unflatten(flat)
        if code is not None and not network.built_in:
            _check_fit(network, variables, inputs)
        views, precision, reason = (description[name] for name in ("views", "precision", "no_graph"))
        return cls(network, inputs, views, variables, Seen.from_arrays(arrays), precision, reason)

    @classmethod
    def load(cls, stem: Path, code: Any = None) -> "StoredNetwork":
        """Imports nothing that the files name."""
        from fer_jax.graphs.running import read_graph

        description, arrays = files.read_bundle(stem)
        try:
            stored = cls.from_bundle(description, arrays, code)
        except KeyError as missing:
            raise InputError(f"the network {stem} is damaged: it lacks {missing}") from None
        if stored.graph is None and "layers" not in description:
            return dataclasses.replace(stored, graph=read_graph(stem))
        return stored

    @classmethod
    def of_run(cls, location: str, code: Any = None) -> "StoredNetwork":
        return cls.load(_only_network(location), code)


def network_of_run(location: str) -> tuple[str, dict[str, Any]]:
    """The name and the options of a run's network. Its weights are not read."""
    stem = _only_network(location)
    description = files.read_json(stem.with_suffix(".json"))
    network = description.get("network", description)  # format 1 has them at the top
    try:
        return network["name"], network["options"]
    except KeyError as missing:
        raise InputError(f"the network {stem} is damaged: it lacks {missing}") from None


def _only_network(location: str) -> Path:
    folder = manifest.model_folder(location)
    if (blocks := manifest.Manifest.read(folder).blocks) != ["network"]:
        kind = "is a fused model" if len(blocks) > 1 else "has no network"
        raise InputError(f"{location} {kind}, but a run of one network is needed here")
    return manifest.block_stem(folder, 0)


def from_format_1(description: Mapping[str, Any], arrays: Arrays) -> dict[str, Any]:
    """Format 1 held only built-in networks in float32. In place of a graph it had a list of `layers`, now unused."""
    return {
        "network": {name: description[name] for name in ("name", "options", "num_classes")},
        "built_in": True,
        "inputs": description["inputs"],
        "views": description["views"],
        "precision": "float32",
        "no_graph": None,
        "variables": {path: "float32" for path in arrays if path != "seen"},
    }


def onnx_obstacle(network: Network, shape: tuple[int, ...]) -> str | None:
    """Why a network for images of `shape` will be saved without a graph, as "it uses ...", or None. It only traces."""
    graph = _convert(network, _flatten(_shapes(network, shape)), shape, "float32")
    return graph if isinstance(graph, str) else None


def _shapes(network: Network, shape: tuple[int, ...]) -> dict[str, Any]:
    return jax.eval_shape(lambda key: network.init(key, shape), jax.random.key(0))


def _convert(network: Network, variables: Mapping[str, Any], shape: tuple[int, ...], precision: str) -> Any:
    """The graph, or why there is none."""
    from fer_jax.graphs.convert import convert
    from fer_jax.graphs.nodes import NoOnnxForm

    try:
        return convert(_as_function(network, precision), variables, shape)
    except NoOnnxForm as reason:
        return str(reason)
    except InputError:
        raise
    except Exception as error:  # nothing here may cost a finished run its weights
        logger.debug("The conversion failed", exc_info=True)
        return f"its conversion failed with {error!r}"


def _as_function(network: Network, precision: str) -> Any:
    """What the graph computes. Quantising changes the numbers enough to be part of it, and bfloat16 does not."""

    def function(variables: Mapping[str, Any], x: Any) -> dict[str, Any]:
        logits, outputs = network.apply(_unflatten(variables), x)
        return {"logits": logits} | {name: outputs[name] for name in ("features", "feature_map") if name in outputs}

    return in_precision(function, "plain_int8" if precision == "int8" else None)


def _check_fit(network: Network, variables: dict[str, Any], inputs: Inputs) -> None:
    try:
        wanted = _flatten(_shapes(network, inputs.network_shape))
    except Exception as error:
        raise InputError(
            f"this is not the code that was trained: with the stored options it raises {error!r}"
        ) from error
    stored = _flatten(variables)
    for path in sorted(wanted.keys() | stored.keys()):
        needs, has = (each[path].shape if path in each else "missing" for each in (wanted, stored))
        if needs != has:
            raise InputError(f"this is not the code that was trained: {path} is {needs} in it, but {has} in the model")


def _flatten(variables: Mapping[str, Any]) -> dict[str, Any]:
    """By path. A slash within a name, as `nn.WeightNorm` makes them, is escaped as in a URL."""
    paths = flatten_dict(variables).items()
    return {"/".join(part.replace("%", "%25").replace("/", "%2F") for part in path): leaf for path, leaf in paths}


def _unflatten(variables: Mapping[str, Any]) -> dict[str, Any]:
    return unflatten_dict({tuple(map(unquote, path.split("/"))): leaf for path, leaf in variables.items()})


def _storable(array: Any, narrow: Any) -> np.ndarray:
    """NumPy has no bfloat16 of its own, so that is widened, which loses nothing."""
    array = np.asarray(array)
    if narrow and array.ndim > 1 and array.dtype == np.float32:
        return array.astype(narrow)
    return array if array.dtype.isbuiltin == 1 else array.astype(np.float32)
