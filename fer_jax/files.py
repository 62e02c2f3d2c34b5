"""Where caches live, and how things are stored: JSON and safetensors, versioned, never half written."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import safetensors.numpy

from fer_jax.errors import InputError

FORMAT = 1  # of everything in a run's folder
BUNDLED = "bundled"  # stands for the face model that ships in the package


def model_folder(location: str | os.PathLike[str]) -> Path:
    """The saved model of a run, given the run's folder or the model's."""
    if location == BUNDLED:
        return Path(__file__).parent / "bundled"
    for folder in Path(location).expanduser() / "model", Path(location).expanduser():
        if (folder / "model.json").is_file():
            return folder
    raise InputError(f"{location} holds no saved model: expected the folder of a finished run")


def cache_dir(name: str) -> Path:
    """The folder of one kind of cached data. Everything in it can be deleted at any time."""
    return Path(os.environ.get("FER_JAX_CACHE") or platformdirs.user_cache_dir("fer-jax")) / name


def digest(*parts: Any) -> str:
    """A name for arrays, by their bytes, and for anything else, by its `repr`."""
    total = hashlib.sha256()
    for part in parts:
        total.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
    return total.hexdigest()[:32]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which takes the place of `path` once the block has succeeded."""
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Stores a document, stamped with the format's version."""
    with replacing(path) as draft:
        draft.write_text(json.dumps({"format": FORMAT, **content}, indent=1) + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        version = int(content.pop("format"))
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} cannot be read as a file of fer-jax: {error!r}") from None
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, but this fer-jax reads up to {FORMAT}: upgrade it")
    return content


def write_bundle(stem: Path, description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Stores `stem.safetensors`, and then `stem.json`, whose presence says that both are whole."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    with replacing(stem.with_suffix(".safetensors")) as draft:
        safetensors.numpy.save_file({name: np.asarray(a, order="C") for name, a in arrays.items()}, draft)
        draft.chmod(stem.parent.stat().st_mode & 0o666)  # the library makes its files private
    write_json(stem.with_suffix(".json"), description)


def read_bundle(stem: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    return read_json(stem.with_suffix(".json")), read_arrays(stem.with_suffix(".safetensors"))


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load_file(path)
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} cannot be read as safetensors: {error}") from None
