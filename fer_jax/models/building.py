"""From a config's `model` section to a network, the weights that it starts from, and the images that it takes."""

import dataclasses
import logging
from typing import Any

from ml_collections import ConfigDict

from fer_jax.config import network_settings
from fer_jax.errors import InputError
from fer_jax.models import BUILT_IN
from fer_jax.models.anatomy import Anatomy
from fer_jax.models.contract import Network, arguments_of, find_class
from fer_jax.models.inputs import Inputs
from fer_jax.models.pretrained import Pretrained
from fer_jax.models.weights import architecture, load_weights, options_for
from fer_jax.runtime.code import reference_to

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class UntrainedNetwork:
    network: Network
    inputs: Inputs
    anatomy: Anatomy
    pretrained: Pretrained | None

    def pretrained_variables(self) -> dict[str, Any]:
        """All but the output layer's, which starts anew. Weights that do not fit are refused."""
        if not self.pretrained:
            return {}
        return self.pretrained.matching(self.anatomy.variables, self.anatomy.output_layer or "output")


def build(config: ConfigDict, num_classes: int, model: Any = None) -> UntrainedNetwork:
    """`model`, a module or its class, takes the place of `model.name`."""
    network, pretrained = choose_network(config, num_classes, model), None
    inputs = Inputs(config.data.size, config.data.channels, config.model.size or config.data.size)
    if config.model.weights:
        pretrained = load_weights(config.model.weights, network.module)
        interpolation = "cubic" if "cubic" in pretrained.interpolation else "linear"
        inputs = dataclasses.replace(inputs, mean=pretrained.mean, std=pretrained.std, interpolation=interpolation)
    built = UntrainedNetwork(network, inputs, Anatomy(network, inputs.network_shape), pretrained)
    built.pretrained_variables()
    return built


def choose_network(config: ConfigDict, num_classes: int, model: Any = None) -> Network:
    """Weights that describe their architecture choose among the built-in networks.

    A preset's `model.widths` and the like describe its own network. Another one gets only those that it takes, and
    that its weights leave open.
    """
    name, settings, features = config.model.name, network_settings(config), config.model.features
    if model is not None and not isinstance(model, type):  # a module has its own settings
        return Network(reference_to(model), num_classes, config.model.options, features, model)
    name = name if model is None else reference_to(model)
    described = architecture(config.model.weights) if config.model.weights and name in BUILT_IN else None
    if described and described[0] in BUILT_IN:
        chosen, needed = described
    else:  # this network, or that of an earlier run, may be a copy of one of our files
        chosen = name
        needed = options_for(config.model.weights, model or find_class(name)) if config.model.weights else {}
    if chosen != name or name not in BUILT_IN:
        takes = arguments_of(model or find_class(chosen))
        settings = {setting: value for setting, value in settings.items() if setting in takes}
    if chosen != name:
        for setting in sorted(settings.keys() & needed.keys() & arguments_of(find_class(name)).keys()):
            logger.info("model.%s describes %s, so it is not used for the weights' %s", setting, name, chosen)
            del settings[setting]
    network = Network(chosen, num_classes, needed | settings | dict(config.model.options), features, model)
    widths, depths = (getattr(network.module, setting, None) for setting in ("widths", "depths"))
    if network.built_in and widths is not None and depths is not None and not 0 < len(widths) == len(depths):
        raise InputError(f"model.widths and model.depths must be of one length, not {widths} and {depths}")
    return network
