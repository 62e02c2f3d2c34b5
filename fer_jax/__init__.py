"""Facial expression recognition and small-image classification in JAX.

Each name is imported on first use, so importing the package is instant and changes nothing in the process.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fer_jax.config import load_config as load_config
    from fer_jax.data import from_arrays as from_arrays
    from fer_jax.data import load_dataset as load_dataset
    from fer_jax.errors import DivergedError as DivergedError
    from fer_jax.errors import InputError as InputError
    from fer_jax.experiment.evaluate import evaluate as evaluate
    from fer_jax.experiment.run import run as run
    from fer_jax.features.words import BagOfVisualWords as BagOfVisualWords
    from fer_jax.heads.local_svc import LocalSVC as LocalSVC
    from fer_jax.inference.export import export as export
    from fer_jax.inference.model import load as load
    from fer_jax.inference.predict import predict as predict
    from fer_jax.report.compare import compare as compare
    from fer_jax.runtime.hosts import join_hosts as join_hosts
    from fer_jax.runtime.process import setup as setup
    from fer_jax.training.dsd import dsd as dsd
    from fer_jax.training.state import create_state as create_state
    from fer_jax.training.step import eval_step as eval_step
    from fer_jax.training.step import train_step as train_step

__version__ = "0.6.0"

_HOMES = {
    "BagOfVisualWords": "features.words",
    "DivergedError": "errors",
    "InputError": "errors",
    "LocalSVC": "heads.local_svc",
    "compare": "report.compare",
    "create_state": "training.state",
    "dsd": "training.dsd",
    "eval_step": "training.step",
    "evaluate": "experiment.evaluate",
    "export": "inference.export",
    "from_arrays": "data",
    "join_hosts": "runtime.hosts",
    "load": "inference.model",
    "load_config": "config",
    "load_dataset": "data",
    "predict": "inference.predict",
    "run": "experiment.run",
    "setup": "runtime.process",
    "train_step": "training.step",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fer_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fer_jax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
