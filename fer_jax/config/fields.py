"""Every config field, with its default and the values that it accepts. docs/configs.md says what each means."""

import contextlib
import difflib
import math
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from fer_jax.errors import InputError


class Rule(NamedTuple):
    kind: type  # of the value, or of each item of a list
    accepts: Callable[[Any], bool]
    wants: str
    many: bool = False


def number(low: float, high: float = math.inf, *, kind: type = float, above: bool = False, below: bool = False) -> Rule:
    def accepts(value: float) -> bool:
        high_enough = value > low if above else value >= low
        low_enough = value < high if below else value <= high
        return math.isfinite(value) and high_enough and low_enough

    wants = f"a {'whole ' * (kind is int)}number {'above' if above else 'of at least'} {low}"
    return Rule(kind, accepts, wants + (f" and {'below' if below else 'at most'} {high}" if high < math.inf else ""))


def one_of(*choices: Any) -> Rule:
    return Rule(type(choices[0]), lambda value: value in choices, "one of " + ", ".join(map(str, choices)))


def list_of(rule: Rule) -> Rule:
    return rule._replace(many=True, wants=f"a list, each item {rule.wants}")


TEXT = Rule(str, lambda _: True, "text")
SWITCH = one_of(True, False)
COUNT, WHOLE = number(1, kind=int), number(0, kind=int)
POSITIVE, FRACTION = number(0, above=True), number(0, 1, below=True)
HEADS = ("softmax", "svm", "linear_svm", "local_svm", "kernel_ridge", "weighted")
SEED = number(0, 2**31 - 1, kind=int)
SETTINGS = Rule(dict, lambda _: True, "a dict by field name")  # stored as a tuple of pairs
SIDE = number(8, 1024, kind=int)

# A default of None means that the field may stay empty.
FIELDS: dict[str, tuple[Any, Rule]] = {
    "seed": (0, SEED),
    "data.path": (None, TEXT),
    "data.votes": (None, TEXT),
    "data.rule": (None, one_of("majority", "distribution")),
    "data.layout": (None, TEXT),
    "data.labels": (None, TEXT),
    "data.faces": ("auto", one_of("auto", "detect", "cropped")),
    "data.protocol": ("auto", one_of("auto", "paper_split")),
    "data.folds": (None, number(2, 100, kind=int)),
    "data.seed": (None, SEED),
    "data.limit": (None, COUNT),
    "data.size": (48, SIDE),
    "data.channels": (1, one_of(1, 3)),
    "data.clean": (False, SWITCH),
    "data.score_test": (True, SWITCH),
    "model.name": ("gap_cnn", TEXT),
    "model.weights": ("", TEXT),
    "model.size": (None, SIDE),
    "model.frozen": ((), list_of(TEXT)),
    "model.trained_layers": (None, COUNT),
    "model.features": ((), list_of(TEXT)),
    "model.precision": ("float32", one_of("float32", "bfloat16", "int8")),
    "model.views": ("single", one_of("single", "mirror", "ten")),
    "augment.flip": ("none", one_of("none", "random", "alternate")),
    "augment.rotation": (0.0, number(0, 3.15)),
    "augment.zoom": (0.0, FRACTION),
    "augment.shift": (0.0, FRACTION),
    "augment.crop": (0.0, FRACTION),
    "augment.contrast": (0.0, FRACTION),
    "augment.brightness": (0.0, FRACTION),
    "augment.colour": (0.0, FRACTION),
    "augment.erase": (0.0, number(0, 1)),
    "augment.mixup": (0.0, number(0, 0.5)),
    "augment.backdrop": (0.0, number(0, 1)),
    "augment.fade": (0.0, number(0, 1)),
    "train.epochs": (10, WHOLE),
    "train.batch_size": (64, COUNT),
    "train.micro_batch": (None, COUNT),
    "train.loss": ("", TEXT),
    "train.optimizer": ("adam", one_of("adam", "sgd", "rmsprop", "adagrad", "muon")),
    "train.learning_rate": (1e-3, POSITIVE),
    "train.muon_rate": (0.06, POSITIVE),
    "train.rates": ((), SETTINGS._replace(wants="a dict of factors by parameter path")),
    "train.layer_decay": (1.0, number(0, 1, above=True)),
    "train.clip": (0.0, number(0)),
    "train.average": (0.0, FRACTION),
    "train.momentum": (0.9, FRACTION),
    "train.weight_decay": (0.0, number(0)),
    "train.dense_l2": (0.0, number(0)),
    "train.schedule": ("constant", one_of("constant", "linear", "cosine", "plateau")),
    "train.warmup": (0.0, FRACTION),
    "train.patience": (10, COUNT),
    "train.drop": (0.1, number(0, 1, above=True)),
    "train.label_smoothing": (0.0, FRACTION),
    "train.class_weights": (False, SWITCH),
    "train.balanced_sampling": (False, SWITCH),
    "train.rotated_copies": (False, SWITCH),
    "train.keep": ("best", one_of("best", "last")),
    "train.precision": ("auto", one_of("auto", "bfloat16", "float32")),
    "train.checkpoint_seconds": (10.0, number(0)),
    "train.profile": (False, SWITCH),
    "dsd.phases": ("", TEXT),
    "dsd.sparsity": (0.5, FRACTION),
    "dsd.spare": ((), list_of(TEXT)),
    "dsd.scan": ((), list_of(FRACTION)),
    "dsd.tolerance": (0.005, FRACTION),
    "dsd.restart": (1.0, POSITIVE),
    "fusion.blocks": ((), list_of(TEXT)),
    "fusion.runs": ((), list_of(TEXT)),
    "words.grids": ((1, 2, 3, 4), list_of(COUNT)),
    "words.n_words": ((17_000, 14_000, 11_000, 8_000), list_of(COUNT)),
    "words.step": (1, COUNT),
    "words.bin_size": (3, COUNT),
    "head.name": ("softmax", one_of("best", *HEADS)),
    "head.compare": (("softmax",), list_of(one_of(*HEADS))),
    "head.C": ((), list_of(POSITIVE)),
    "head.gamma": ((), list_of(POSITIVE)),
    "head.ridge": ((), list_of(POSITIVE)),
    "head.neighbors": ((), list_of(COUNT)),
    "report.pictures": (True, SWITCH),
    "sweep.grid": ((), SETTINGS),
    "sweep.cases": ((), list_of(SETTINGS)),
    "sweep.seeds": ((), list_of(SEED)),
}

# These change no result. The data may move, since it is known by its content.
UNIMPORTANT = ("data.path", "data.votes", "train.checkpoint_seconds", "train.profile", "report.pictures")
# In a fusion's config these sections start empty, so that each block keeps its own value of what is not set.
INHERITED = ("model.", "augment.", "train.", "dsd.")

# Fields of the networks' own classes. One that stays empty keeps the network's default.
NETWORK_FIELDS: dict[str, Rule] = {
    "dropout": FRACTION,
    "stem": COUNT,
    "widths": list_of(COUNT),
    "depths": list_of(WHOLE),
    "hidden": list_of(COUNT),
    "conv_dropout": FRACTION,
    "output_std": POSITIVE,
    "init_scale": POSITIVE,
    "pooling": one_of("average", "max"),
}
FIELDS |= {f"model.{name}": (None, rule) for name, rule in NETWORK_FIELDS.items()}

# Any other argument of a network's class is a field under this prefix.
OPTIONS = "model.options."
OPTION = Rule(object, lambda _: True, "a number, text, true, false, None, or a list of those")


def rule_of(name: str) -> Rule:
    if str(name).startswith(OPTIONS) and name.removeprefix(OPTIONS).isidentifier():
        return OPTION
    if name not in FIELDS:
        close = difflib.get_close_matches(str(name), FIELDS, 1)
        raise InputError(f"there is no config field {name}" + (f"; did you mean {close[0]}?" if close else ""))
    return FIELDS[name][1]


def check(name: str, value: Any) -> Any:
    """The value as the field stores it: a list as a tuple, a path as text, and so on."""
    rule = rule_of(name)
    if rule is OPTION:
        return _option(name, value)
    if name == "data.labels" and isinstance(value, Mapping):
        value = ",".join(f"{number}={title}" for number, title in value.items())
    if value is None and (FIELDS[name][0] is None or name.startswith(INHERITED)):
        return None
    given = value if rule.many and isinstance(value, list | tuple) else [value]
    items = [_plain(item, rule.kind) for item in given]
    if not all(type(item) is rule.kind and rule.accepts(item) for item in items):
        raise InputError(f"{name} must be {rule.wants}, not {value!r}")
    return _frozen(items if rule.many else items[0])


def _option(name: str, value: Any) -> Any:
    """An option is stored with the run, so it is plain data."""
    value = _plain(value, object)
    if isinstance(value, list | tuple):
        return tuple(_option(name, item) for item in value)
    if not isinstance(value, str | int | float | None) or value != value:
        raise InputError(f"{name} must be {OPTION.wants}, not {value!r}")
    return value


def _plain(value: Any, kind: type) -> Any:
    if kind is dict:
        with contextlib.suppress(TypeError, ValueError):
            return dict(value)
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    value = value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value  # NumPy's scalars
    return float(value) if kind is float and type(value) is int else value


def _frozen(value: Any) -> Any:
    if isinstance(value, dict | list | tuple):
        return tuple(map(_frozen, value.items() if isinstance(value, dict) else value))
    return value
