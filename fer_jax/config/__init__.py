"""Configs: the defaults, presets and their variants, overrides from the command line, and checks."""

import difflib
import os
import re
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fer_jax.config.fields import FIELDS, INHERITED, NETWORK_FIELDS, Rule
from fer_jax.errors import InputError

Settings = Mapping[str, Any]  # by dotted name

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the top-level configs/ inside the package.
PRESETS = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parent / "configs"


def preset(settings: Settings, variants: Mapping[str, Settings] | None = None, chosen: str = "") -> ConfigDict:
    """The defaults, changed by `settings` and then by each of the comma-separated `chosen` variants."""
    variants = dict(variants or {})
    variants.setdefault("paper_split", {"data.protocol": "paper_split"})
    values = {name: default for name, (default, _) in FIELDS.items()} | dict(settings)
    names = [name.strip() for name in chosen.split(",") if name.strip()]
    if unknown := set(names) - variants.keys():
        raise InputError(f"there is no variant {min(unknown)!r}; this config has {', '.join(variants)}")
    for name, changes in variants.items():  # in the preset's order, so that the user's does not matter
        values |= changes if name in names else {}
    config = _nest(values)
    if not (config.fusion.blocks or config.fusion.runs) and None in (config.train.epochs, config.train.batch_size):
        raise InputError("train.epochs and train.batch_size must be set, unless fusion.blocks is")
    return config


def load_config(name: str | os.PathLike[str]) -> ConfigDict:
    """A preset's name or a config file's path, with any variants after a colon: `gap_svm:ckplus`."""
    location, variants = str(name), ""
    if not location.endswith(".py") and ":" in location:
        location, variants = location.rsplit(":", 1)
    path = Path(location) if location.endswith(".py") else PRESETS / f"{location}.py"
    if not path.is_file():
        names = ", ".join(sorted(file.stem for file in PRESETS.glob("*.py")))
        raise InputError(f"{location} is neither a config file nor a preset. The presets are {names}")
    try:
        get_config = runpy.run_path(str(path))["get_config"]
        return checked(get_config(variants) if variants else get_config())
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except Exception as error:
        raise InputError(f"{path} must define a working get_config(), but: {error!r}") from None


def checked(config: ConfigDict) -> ConfigDict:
    """A complete copy, whose every field is known and in range."""
    return preset(flatten(config))


def override(config: ConfigDict, typed: Mapping[str, str]) -> ConfigDict:
    """A copy with fields replaced by text from the command line."""
    return preset(flatten(config) | {name: _parse(name, text) for name, text in typed.items()})


def flatten(config: ConfigDict | Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, ConfigDict | Mapping) else {prefix + key: value}
    return flat


def network_options(config: ConfigDict) -> dict[str, Any]:
    return {name: config.model[name] for name in NETWORK_FIELDS if config.model[name] is not None}


def _nest(values: Settings) -> ConfigDict:
    tree: dict[str, Any] = {}
    for name, value in values.items():
        section, _, field = name.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[field] = _check(name, value)
    # Our rules check types too, and let a path object or None stand where a default is text or a number.
    return ConfigDict(tree, type_safe=False).lock()


def _rule(name: str) -> Rule:
    if name not in FIELDS:
        close = difflib.get_close_matches(name, FIELDS, 1)
        raise InputError(f"there is no config field {name}" + (f"; did you mean {close[0]}?" if close else ""))
    return FIELDS[name][1]


def _check(name: str, value: Any) -> Any:
    rule = _rule(name)
    if value is None and (FIELDS[name][0] is None or name in INHERITED):
        return None
    items = list(value) if rule.many and isinstance(value, list | tuple) else [value]
    items = [os.fspath(item) if isinstance(item, os.PathLike) else item for item in items]
    items = [item.item() if hasattr(item, "item") else item for item in items]  # NumPy's scalars
    items = [float(item) if rule.kind is float and type(item) is int else item for item in items]
    if not all(type(item) is rule.kind and rule.accepts(item) for item in items):
        raise InputError(f"{name} must be {rule.wants}, not {value!r}")
    return tuple(items) if rule.many else items[0]


def _parse(name: str, text: str) -> Any:
    """Text as the field's type. What does not convert stays text, for `_check` to refuse."""
    rule = _rule(name)

    def convert(word: str) -> Any:
        try:
            return {"true": True, "false": False}[word.lower()] if rule.kind is bool else rule.kind(word)
        except (KeyError, ValueError):
            return word

    if FIELDS[name][0] is None and text in ("", "None"):
        return None
    if rule.many:
        inside = text[1:-1] if text[:1] + text[-1:] in ("()", "[]") else text
        words = re.findall(r"""\s*(?:'([^']*)'|"([^"]*)"|([^,]+))""", inside)  # quotes protect a comma
        return [convert(word) for parts in words if (word := "".join(parts).strip())]
    return convert(text)
