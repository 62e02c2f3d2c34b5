"""Finds the pretrained weights that `model.weights` points to."""

import dataclasses
import inspect
from typing import Any

from flax.traverse_util import flatten_dict

from fer_jax.errors import InputError
from fer_jax.models import convnext, matconvnet, resnet, timm, vgg, vit
from fer_jax.models.pretrained import Pretrained
from fer_jax.models.stored import StoredNetwork, network_of_run
from fer_jax.runtime.files import BUNDLED, locate

SCRATCH = "To train from scratch instead, pass --config.model.weights= with nothing after it"
FAMILIES = {"vit": vit, "convnext": convnext, "resnet": resnet, "vgg": vgg}  # by their model.name
INIT_OPTIONS = "output_std", "init_scale"  # which set only a network's first weights
TRAINING_OPTIONS = "dropout", "conv_dropout", "drop_path", *INIT_OPTIONS  # not passed on with a run's weights
TIMM_EXAMPLES = {  # for each model_type of the transformers library
    "vit": "vit_base_patch16_224.augreg_in21k_ft_in1k",
    "clip": "vit_base_patch16_clip_224.openai",
    "dinov2": "vit_small_patch14_dinov2.lvd142m",
    "dinov2_with_registers": "vit_small_patch14_reg4_dinov2.lvd142m",
    "convnext": "convnext_tiny.fb_in22k",
    "resnet": "resnet50.a1_in1k",
}


def architecture(source: str) -> tuple[str, dict[str, Any]] | None:
    """The `model.name` and the options that the weights need, from their run or config.json. No weights are read.

    It is None for weights without such a description: a .mat file, or a lone .safetensors file.
    """
    if _is_run(source):
        name, options = network_of_run(source)
        return name, {option: value for option, value in options.items() if option not in TRAINING_OPTIONS}
    checkpoint = _checkpoint(source)
    if not checkpoint or not (checkpoint.pinned or checkpoint.config.keys() & {"architecture", "model_type"}):
        return None
    config = checkpoint.config
    if "architecture" not in config:
        example = TIMM_EXAMPLES.get(str(config.get("model_type")))
        advice = f"timm publishes this family too, as in hf:timm/{example}" if example else "See docs/pretrained.md"
        raise InputError(f"model.weights: {source} is not in timm's layout. {advice}")
    if config.get("model_args"):
        raise InputError(f"model.weights: {source} changes timm's architecture, by {config['model_args']}")
    try:
        for name, family in FAMILIES.items():
            if options := family.timm_options(config):
                return name, options
    except (KeyError, TypeError, IndexError, AttributeError) as error:
        raise InputError(f"model.weights: the config.json of {source} is not as timm writes it: {error!r}") from None
    raise InputError(
        f"model.weights: {source} is a {config['architecture']}, which fer-jax does not have. It has the plain ViT, "
        "CLIP, DINOv2, ConvNeXt, ResNet and VGG: see docs/pretrained.md"
    )


def options_for(source: str, own: type) -> dict[str, Any]:
    """Those of `architecture`'s options that another class takes, if it has a loader, as ours and their copies have.

    Some, such as a ViT's heads and its kind of GELU, cannot be told from the tensors.
    """
    if not hasattr(own, "from_torch"):
        return {}
    try:
        _, options = architecture(source) or (None, {})
    except InputError:  # the class may be a network that we lack. A source that cannot be read fails when it is loaded
        return {}
    return {name: value for name, value in options.items() if name in inspect.signature(own).parameters}


def load_weights(source: str, module: Any) -> Pretrained:
    """`source` is `bundled`, an earlier run, a .mat or .safetensors file, or `hf:OWNER/NAME[@REVISION]`.

    The module may have a method `from_torch(tensors)`, which names a PyTorch checkpoint's tensors, and an attribute
    `dont_load`, with the paths of layers that start anew.
    """
    checkpoint = _checkpoint(source)
    pretrained = checkpoint.read(module) if checkpoint else _read(source)
    return dataclasses.replace(pretrained, dont_load=tuple(getattr(module, "dont_load", ())))


def _is_run(source: str) -> bool:
    return source == BUNDLED or (not source.startswith("hf:") and locate(source).is_dir())


def _checkpoint(source: str) -> timm.Checkpoint | None:
    if source.startswith("hf:"):
        return timm.Checkpoint.of_hub(source)
    path = locate(source)
    if path.suffix.lower() != ".safetensors" or not path.exists() or path.is_dir():
        return None
    return timm.Checkpoint.of_file(path)


def _read(source: str) -> Pretrained:
    path = locate(source)
    if _is_run(source):
        stored = StoredNetwork.of_run(source)
        arrays = flatten_dict(stored.variables, sep="/")
        inputs = stored.inputs
        return Pretrained(source, arrays, inputs.mean, inputs.std, stored.seen, f"bi{inputs.interpolation}")
    if not path.exists():
        where = ""
        if md5 := matconvnet.MD5.get(path.name):
            where = f" Download it from {matconvnet.PUBLISHED_AT} (MD5 {md5}), and give its path."
        raise InputError(f"model.weights: {source} does not exist.{where} {SCRATCH}")
    if path.suffix.lower() == ".mat":
        return matconvnet.read_matconvnet(path)
    raise InputError(
        f"model.weights: {source} is not a run's folder, a .mat or a .safetensors file. "
        "Pickled formats such as .pth are never opened, since they can run code"
    )
