"""A stored network as ONNX nodes. It needs only what the network stored, and so neither JAX nor Flax."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from fer_jax.errors import InputError


class Graph:
    """`graph("Add", x, array)` adds a node and returns the name of its output. Anything but a name is a constant."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def __call__(self, operation: str, *inputs: Any, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(np.asarray(value)) for value in inputs]
        self.nodes.append(helper.make_node(operation, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _constant(self, array: np.ndarray) -> str:
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name


def network_nodes(graph: Graph, images: str, stored: Mapping[str, Any], arrays: Mapping[str, Any]) -> tuple[str, str]:
    """The features and the logits of uint8 NHWC `images`, averaged over the test-time views."""
    inputs, views = stored["inputs"], np.array(stored["view_matrices"])
    pixels = graph("Transpose", graph("Cast", images, to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    steps = (2 * np.arange(inputs["network_size"]) + 1) / inputs["network_size"] - 1
    points = np.stack(np.broadcast_arrays(steps, steps[:, None], 1), -1)
    per_image = graph("Concat", graph("Shape", images, end=1), [1, 1, 1], axis=0)
    seen = [
        graph("GridSample", pixels, graph("Expand", points @ view.T, per_image), padding_mode="border")
        for view in views
    ]
    mean, std = (255 * np.reshape(inputs[name], (-1, 1, 1)) for name in ("mean", "std"))
    x = graph("Div", graph("Sub", graph("Concat", *seen, axis=0), mean), std)

    *hidden, output = stored["layers"]
    width = len(arrays[f"params/{output['name']}/kernel"])
    by_view = graph("Reshape", _through(graph, x, hidden, arrays), [len(views), -1, width])
    features = graph("ReduceMean", by_view, [0], keepdims=0)
    return features, _through(graph, features, [output], arrays)


def _through(graph: Graph, x: str, layers: Sequence[Mapping[str, Any]], arrays: Mapping[str, Any]) -> str:
    for layer in layers:
        own = {path.split("/")[2]: array for path, array in arrays.items() if path.split("/")[1:2] == [layer["name"]]}
        x = _layer(graph, x, layer, own, arrays)
        if layer.get("relu") or layer.get("activation") == "relu":
            x = graph("Relu", x)
        elif layer.get("activation") == "gelu":
            x = graph("Gelu", x, approximate="tanh")
    return x


def _layer(graph: Graph, x: str, layer: Mapping[str, Any], own: Mapping[str, Any], arrays: Mapping[str, Any]) -> str:
    """One layer of `fer_jax.models.layers`, without its activation, on channels-first `x`."""
    match layer["kind"]:
        case "Conv":
            padding = layer["size"] // 2 if layer["padding"] is None else layer["padding"]
            weights = [own["kernel"].transpose(3, 2, 0, 1), *([own["bias"]] if layer["use_bias"] else [])]
            return graph("Conv", x, *weights, strides=[layer["stride"]] * 2, pads=[padding] * 4)
        case "Dense":
            return graph("Gemm", x, own["kernel"], own["bias"])
        case "BatchNorm":
            parts = (own[name] for name in ("scale", "bias", "mean", "var"))
            return graph("BatchNormalization", x, *parts, epsilon=layer["epsilon"])
        case "LocalResponseNorm":  # ONNX divides alpha by the window
            kappa, alpha, beta = own["constants"].tolist()
            return graph("LRN", x, size=5, bias=kappa, alpha=5 * alpha, beta=beta)
        case "MaxPool":
            pads = np.repeat(layer["padding"], 2).tolist()
            return graph("MaxPool", x, kernel_shape=[layer["size"]] * 2, strides=[layer["stride"]] * 2, pads=pads)
        case "AveragePool":
            return graph("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])
        case "GlobalAveragePool":
            return graph("Flatten", graph("GlobalAveragePool", x))
        case "Flatten":
            return graph("Flatten", graph("Transpose", x, perm=[0, 2, 3, 1]))
        case "Residual":
            return graph("Add", *(_through(graph, x, layer[branch], arrays) for branch in ("body", "shortcut")))
        case "Dropout":
            return x
    raise InputError(f"its layer {layer['name']} is a {layer['kind']}, which has no ONNX form here")
