import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fer_jax import InputError, load_config
from fer_jax.config import PRESETS, checked, flatten, override
from fer_jax.config.fields import FIELDS
from fer_jax.config.text import spell

BASE = load_config("gap_svm")


def test_variants_combine_in_any_order():
    config = load_config("gap_svm:paper_split,ckplus")
    assert flatten(config) == flatten(load_config(f"{PRESETS}/gap_svm.py:ckplus,paper_split"))
    assert (config.data.protocol, config.data.folds, load_config("gap_svm:ckplus").data.folds) == (
        "paper_split",
        None,
        10,
    )


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("train.learning_rate", "1", 1.0),
        ("train.learning_rate", "3e-4", 3e-4),
        ("data.path", "2013", "2013"),
        ("data.limit", "None", None),
        ("data.clean", "True", True),
        ("model.weights", "", ""),
        ("head.C", "10", (10.0,)),
        ("head.C", "(1, 10)", (1.0, 10.0)),
        ("head.compare", "['svm', 'softmax']", ("svm", "softmax")),
        ("fusion.blocks", "words,runs/a (2)", ("words", "runs/a (2)")),
        ("fusion.blocks", "words,'fast:gpu,ferplus'", ("words", "fast:gpu,ferplus")),
    ],
)
def test_typed_text_takes_the_fields_type(name, text, value):
    assert flatten(override(load_config("fusion"), {name: text}))[name] == value


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("train.epoch", "3", "no config field train.epoch; did you mean train.epochs"),
        ("train.epochs", "-1", "train.epochs must be a whole number of at least 0, not -1"),
        ("train.batch_size", "2.5", "train.batch_size must be a whole number"),
        ("train.learning_rate", "nan", "train.learning_rate must be a number above 0"),
        ("dsd.sparsity", "1", "below 1, not 1.0"),
        ("head.name", "forest", "one of best, softmax"),
        ("head.C", "1,x", "head.C must be a list"),
    ],
)
def test_a_bad_value_names_its_field(name, text, message):
    with pytest.raises(InputError, match=message):
        override(BASE, {name: text})


@given(st.sampled_from(sorted(FIELDS)), st.text(max_size=8))
def test_any_text_is_taken_or_refused_clearly(name, text):
    try:
        config = override(BASE, {name: text})
    except InputError as error:
        assert name in str(error)
    else:
        assert flatten(checked(config)) == flatten(config)


def test_a_users_own_file_needs_only_what_it_changes(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text("def get_config():\n    return {'train': {'epochs': 2}}\n")
    assert (load_config(file).train.epochs, load_config(file).seed) == (2, 0)
    file.write_text("def get_config():\n    return {'train': {'epochz': 2}}\n")
    with pytest.raises(InputError, match=r"mine\.py: there is no config field train\.epochz"):
        load_config(file)


@pytest.mark.parametrize(
    ("name", "message"), [("gap", "The presets are .*gap_svm"), ("gap_svm:ck", "no variant 'ck'.*ckplus")]
)
def test_an_unknown_name_lists_the_known(name, message):
    with pytest.raises(InputError, match=message):
        load_config(name)


def test_the_manual_lists_every_field():
    manual = (Path(__file__).parents[2] / "docs/configs.md").read_text(encoding="utf-8")
    assert FIELDS.keys() <= set(re.findall(r"`([\w.]+)`", manual))


OPTION_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=6),
    lambda items: st.lists(items, max_size=3).map(tuple),
    max_leaves=4,
)


@given(OPTION_VALUES)
def test_an_option_is_read_back_as_it_is_spelt(value):
    read = override(BASE, {"model.options.x": spell("model.options.x", value)}).model.options.x
    assert (read, type(read)) == (value, type(value))


def test_options_can_be_added_to_a_loaded_config_and_are_plain_data():
    config = load_config("gap_svm")
    config.model.options.heads = 4
    assert flatten(checked(config))["model.options.heads"] == 4
    config.model.options = {"activation": abs}
    with pytest.raises(InputError, match=r"model\.options\.activation must be a number, text"):
        checked(config)


def test_a_sweep_finds_code_beside_its_config_file(tmp_path):
    file = tmp_path / "idea.py"
    sweep = {"grid": {"train.loss": ["", "idea.py:focal"]}, "cases": [{"model.name": "idea.py:Net"}]}
    file.write_text(f"def get_config(): return dict(sweep={sweep})")
    config = load_config(file)
    assert config.sweep.grid == (("train.loss", ("", f"{file}:focal")),)
    assert config.sweep.cases == ((("model.name", f"{file}:Net"),),)


@pytest.mark.parametrize(("variants", "mixup"), [("gpu", 0.5), ("ferplus", 0.5), ("leaves,gpu", 0), ("gpu,ckplus", 0)])
def test_only_variants_for_small_data_turn_mixup_off(variants, mixup):
    assert load_config(f"fast:{variants}").augment.mixup == mixup
