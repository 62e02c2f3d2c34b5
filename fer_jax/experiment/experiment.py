"""An experiment that is ready to run: its data, its splits, its sources of features and its heads, all checked."""

import dataclasses

from ml_collections import ConfigDict

from fer_jax import heads
from fer_jax.config import network_settings
from fer_jax.data import Plan, Source
from fer_jax.errors import InputError
from fer_jax.experiment import fusion
from fer_jax.experiment.blocks import is_fusion
from fer_jax.experiment.dataset import training_rows
from fer_jax.experiment.feature_sources import FeatureSource, GivenEmbeddings, NetworkSource
from fer_jax.experiment.given import Given
from fer_jax.experiment.head_fitting import HeadSettings, require_room
from fer_jax.experiment.leaks import Leaks
from fer_jax.inference.model import SOFTMAX, WEIGHTED
from fer_jax.models.stored import onnx_obstacle

SMALL_AND_GREY = "fer2013", "ferplus", "synthetic"  # layouts


@dataclasses.dataclass(frozen=True)
class Experiment:
    dataset: Source
    plan: Plan
    sources: dict[str, FeatureSource]  # one, or a fusion's blocks by name
    fused: bool
    heads: HeadSettings
    own_heads: dict[str, HeadSettings]  # each block's, if the `weighted` head is wanted
    held_out: list[str]  # the splits that are scored
    clean: bool  # whether flat and conflicting training images are left out
    size: int  # of the stored images
    channels: int
    notes: list[str]  # on how it was set up, for whoever reads its scores

    @classmethod
    def assemble(cls, config: ConfigDict, dataset: Source, plan: Plan, given: Given) -> "Experiment":
        """Builds each network with its trainer, and checks them, the loss and the heads. It writes nothing."""
        sources: dict[str, FeatureSource]
        own_heads, fused = {}, is_fusion(config)
        if not dataset.has_images:
            sources, settings = {"embeddings": GivenEmbeddings(dataset)}, _heads_for_embeddings(config, dataset, given)
        elif fused:
            settings, members = fusion.fusion_heads(config), fusion.members(config, dataset, plan.folds, given)
            sources = {name: member.source for name, member in members.items()}
            own_heads = {name: member.own_head for name, member in members.items() if WEIGHTED in settings.names}
        else:
            settings = fusion.network_heads(config)
            sources = {config.model.name: NetworkSource(config, dataset, plan.folds, given.model, given.loss)}

        on_features = dict.fromkeys(name for each in [settings, *own_heads.values()] for name in each.on_features)
        if on_features:
            require_room(list(on_features), sum(each.feature_bytes() for each in sources.values()), plan.folds, fused)
        notes, partition = [], plan.final or plan.folds[0]
        if left_out := len(partition.train) - len(training_rows(dataset, partition, config.data.clean)):
            notes.append(f"{left_out} training images that are flat, or repeated with another label, were left out.")
        for name, source in sources.items():
            if isinstance(source, NetworkSource):
                notes += _network_notes(f"Block {name}" if fused else "The network", source, plan)
        held_out = ["validation", "test"] if config.data.score_test else ["validation"]
        data = config.data
        return cls(
            dataset, plan, sources, fused, settings, own_heads, held_out, data.clean, data.size, data.channels, notes
        )

    def needs_training_features(self, source: str) -> bool:
        return bool(self.heads.on_features or (self.own_heads and self.own_heads[source].on_features))


def _heads_for_embeddings(config: ConfigDict, dataset: Source, given: Given) -> HeadSettings:
    """There is no network, so a config that has only a softmax gets a linear SVM."""
    if is_fusion(config) or given.model is not None or given.loss is not None:
        raise InputError(f"{dataset.path} holds embeddings and no images, so only a head can be fitted on it")
    if config.head.name == SOFTMAX:
        config = ConfigDict(config.to_dict())
        config.head.name = "linear_svm"
    return HeadSettings.of(config, list(heads.HEADS), "embeddings")


def _detail_notes(source: NetworkSource) -> list[str]:
    """The presets for faces keep 48 grey pixels, which is far less of a photo than a pretrained network can use."""
    inputs = source.model.inputs
    side, _, channels = inputs.network_shape
    if source.dataset.layout in SMALL_AND_GREY or (2 * inputs.size > side and inputs.channels == channels):
        return []
    kept, taken = ("grey" if count == 1 else "colour" for count in (inputs.channels, channels))
    return [
        f"The images are kept at {inputs.size} pixels in {kept}, but the network takes {side} in {taken}. "
        f"If yours have more, add --config.data.size={side} --config.data.channels={channels}."
    ]


def _network_notes(subject: str, source: NetworkSource, plan: Plan) -> list[str]:
    network, pretrained, notes = source.model.network, source.model.pretrained, []
    if pretrained is None:
        notes.append(f"{subject} started from scratch, without pretrained weights.")
    else:
        notes.append(f"{subject} started from {pretrained.pinned or source.config.model.weights}.")
        notes += _detail_notes(source)
    if leaked := Leaks.find(source.seen_before, source.dataset, plan.folds):
        notes.append(f"Those weights had trained on {leaked}: go by the scores on unseen images.")
    if not network.built_in:
        arguments = ", ".join(f"{name}={value!r}" for name, value in network.options.items())
        notes.append(f"{subject} is {network.name}({arguments}).")
    if unused := [f"model.{name}" for name in network_settings(source.config) if name not in network.options]:
        notes.append(f"{network.name} does not take {' or '.join(unused)} from the config.")
    if source.config.train.label_smoothing and not source.trainer.recipe.loss.is_cross_entropy:
        notes.append(f"{subject} has a loss of its own, so train.label_smoothing has no effect.")
    if not network.built_in and (obstacle := onnx_obstacle(network, source.model.inputs.network_shape)):
        notes.append(
            f"{subject} has no ONNX form, since {obstacle}. It cannot be exported, and its saved model opens only "
            f"with its code named: --code {network.name}, or load(run, code=...)."
        )
    return notes
