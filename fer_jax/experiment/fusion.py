"""The sources of features of a fusion, each with the head that it has when it stands alone."""

import json
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from fer_jax import heads
from fer_jax.config import flatten, preset
from fer_jax.data import Partition, Source
from fer_jax.data.seen import Seen
from fer_jax.errors import InputError
from fer_jax.experiment import blocks
from fer_jax.experiment.feature_sources import EarlierRun, FeatureSource, NetworkSource, WordsSource
from fer_jax.experiment.given import Given
from fer_jax.experiment.head_fitting import HeadSettings
from fer_jax.experiment.leaks import Leaks
from fer_jax.experiment.origin import Origin, code_of
from fer_jax.inference.model import SOFTMAX, WEIGHTED
from fer_jax.models.building import choose_network
from fer_jax.models.stored import StoredNetwork
from fer_jax.models.weights import INIT_OPTIONS
from fer_jax.runtime import files
from fer_jax.runtime.manifest import Manifest, model_folder


class Member(NamedTuple):
    source: FeatureSource
    own_head: HeadSettings  # what the `weighted` head takes of it


def fusion_heads(config: ConfigDict) -> HeadSettings:
    has_words = blocks.WORDS in config.fusion.blocks
    possible = [name for name, kind in heads.HEADS.items() if kind.takes_sparse or not has_words]
    return HeadSettings.of(config, [*possible, WEIGHTED], "fused blocks" + " with visual words" * has_words)


def network_heads(config: ConfigDict) -> HeadSettings:
    if config.train.epochs:
        return HeadSettings.of(config, [SOFTMAX, *heads.HEADS], "one network")
    return HeadSettings.of(config, list(heads.HEADS), "a network that is not trained (train.epochs is 0)")


def members(config: ConfigDict, dataset: Source, partitions: list[Partition], given: Given) -> dict[str, Member]:
    """Each of `fusion.runs` takes the place of a block that would train the same network, or else is added."""
    settings, found = fusion_heads(config), {}
    unused = {run: StoredNetwork.of_run(run) for run in config.fusion.runs}

    def admit(name: str, size: int, channels: int, seen: Seen) -> None:
        if size > config.data.size or channels > config.data.channels:
            raise InputError(
                f"{name} needs more than this run keeps of the images: "
                f"add --config.data.size={size} --config.data.channels={channels}"
            )
        if (leaked := Leaks.find(seen, dataset, partitions)).certain:
            raise InputError(f"{name} has trained on {leaked}. Fuse one with the same splits, or with other data")

    def earlier(run: str, network: StoredNetwork) -> Member:
        network.require_runnable(run)
        admit(run, network.inputs.size, network.inputs.channels, network.seen)
        saved = Manifest.read(model_folder(run))
        has_softmax = saved.head == SOFTMAX and saved.classes == dataset.classes
        head = saved.head if has_softmax or saved.head in heads.HEADS else "linear_svm"
        return Member(EarlierRun(network, dataset, has_softmax), settings.only(head))

    def to_train(block: blocks.Block, own: ConfigDict) -> Member:
        shared = {f"data.{field}": config.data[field] for field in ("size", "channels", "clean")}
        source = NetworkSource(preset(flatten(own) | shared), dataset, partitions, block.model, block.loss)
        admit(block.name, own.data.size, own.data.channels, source.seen_before)
        if not own.train.epochs and own.head.name == SOFTMAX:  # frozen by the fusion's config
            return Member(source, settings.only("linear_svm"))
        own_heads = network_heads(own)
        return Member(source, own_heads.only(own_heads.names[0] if own_heads.saved == "best" else own_heads.saved))

    for block in blocks.listed(config, given):
        if block.run:
            found[block.name] = earlier(block.run, StoredNetwork.of_run(block.run))
        elif (own := block.config(config)) is None:
            found[block.name] = Member(WordsSource(config, dataset), settings.only("linear_svm"))
        else:
            same = (run for run, stored in unused.items() if _trained_it(run, stored, block, own, len(dataset.classes)))
            run = next(same, None) if own.train.epochs else None
            found[run or block.name] = earlier(run, unused.pop(run)) if run else to_train(block, own)
    return found | {run: earlier(run, network) for run, network in unused.items()}


def _trained_it(run: str, stored: StoredNetwork, block: blocks.Block, config: ConfigDict, num_classes: int) -> bool:
    """Whether `run` trained the network of a block, whose own config is `config`.

    Built-in modules are compared by all their fields, so that a default equals the same value spelt out, but not by
    how their first weights were drawn. A user's is compared by its options, and by its code and that of the loss.
    """
    wanted = choose_network(config, num_classes, block.model)
    if stored.network.built_in:
        return _without_init(stored.network.module) == _without_init(wanted.module)
    origin = Origin.stored(files.locate(run))
    return (
        origin is not None
        and stored.network.name.rpartition(":")[2] == wanted.name.rpartition(":")[2]  # the file may have moved
        and _options(stored.network.description) == _options(wanted.description)
        and set(code_of(config, block.model, block.loss, num_classes).values()) <= set(origin.parts.values())
    )


def _without_init(module: Any) -> Any:
    return module.clone(**{option: None for option in INIT_OPTIONS if hasattr(module, option)})


def _options(description: dict[str, Any]) -> str:
    return json.dumps(description["options"], sort_keys=True)
