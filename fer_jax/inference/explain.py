"""Why a model decided as it did: where in the image, and by which training images."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fer_jax.features.extractor import Embedding, Extractor
from fer_jax.features.graph import GraphExtractor
from fer_jax.heads import Head
from fer_jax.heads.local_svm import LocalSVM
from fer_jax.heads.matrix import as_matrices
from fer_jax.inference.model import Model, probabilities

NEIGHBOURS = 5
MAX_CELLS = 32  # along a side of a feature map; the cells of a finer one are taken out in groups
OCCLUDED_CELLS = 8  # along a side of an image
_AT_ONCE = 64  # altered copies in memory


def explanations(model: Model, images: np.ndarray) -> list[dict[str, Any]]:
    """For each image, `heat` if the model has a network, and `neighbors` if its head is a local SVM."""
    embeddings = [block(images) for block in model.blocks]
    chosen = probabilities(model.head, embeddings).argmax(1)
    found: list[dict[str, Any]] = [{} for _ in images]
    if any(block.kind == "network" for block in model.blocks):
        for row, each in enumerate(found):
            heat = activation_map(model, images[row], embeddings, row, chosen[row])
            each["heat"] = heat.astype(float).round(3).tolist()
    if isinstance(model.head, Head) and isinstance(machine := model.head.machine, LocalSVM):
        similarities, rows = machine.nearest(as_matrices([embedding.features for embedding in embeddings], "features"))
        labels = np.array(model.head.trained_classes)[machine.labels]
        for each, label, similarity, near in zip(found, chosen, similarities, rows, strict=True):
            each["neighbors"] = [
                {"id": model.train_ids[row], "label": model.classes[label], "similarity": round(float(value), 4)}
                for row, value in zip(near, similarity, strict=True)
                if labels[row] == label
            ][:NEIGHBOURS]
    return found


def activation_map(model: Model, image: np.ndarray, embeddings: list[Embedding], row: int, label: int) -> np.ndarray:
    """From 0 to 1, how much the lead of `label` falls without each cell of the first network's `feature_map`.

    With average pooling and a softmax this is the classic class activation map, and it works under any head.
    If the features are not computed from such a map, cells of the image are covered instead.
    """
    place, block = next((i, block) for i, block in enumerate(model.blocks) if block.kind == "network")
    (features, logits), grid = _without_each_cell(block, image)
    repeats = np.full(len(features), row)
    copies = [Embedding(*(None if part is None else part[repeats] for part in each)) for each in embeddings]
    copies[place] = Embedding(copies[place].features + features - features[0], logits)
    scores = np.log(probabilities(model.head, copies).astype(float) + 1e-30)
    lead = scores[:, label] - scores.mean(1)
    falls = np.maximum(lead[0] - lead[1:], 0)
    return (falls / (falls.max() or 1)).reshape(grid)


def _without_each_cell(block: Extractor, image: np.ndarray) -> tuple[Embedding, tuple[int, int]]:
    """The features and logits of one image: as it is, and then without each cell of a grid. And that grid's shape."""
    graph = getattr(block, "as_graph", block)
    filler: np.ndarray | np.float32
    if isinstance(graph, GraphExtractor) and graph.map_shape:
        (whole, embed), filler, most = graph.at_feature_map(image), np.float32(0), MAX_CELLS
    else:
        whole, filler, most, embed = image, image.mean((0, 1)).round().astype(np.uint8), OCCLUDED_CELLS, block
    grid = min(whole.shape[0], most), min(whole.shape[1], most)
    parts = [embed(np.where(hidden, filler, whole)) for hidden in _masks(whole.shape, grid)]
    return Embedding(*map(np.concatenate, zip(*parts, strict=True))), grid


def _masks(shape: tuple[int, ...], grid: tuple[int, int]) -> Iterator[np.ndarray]:
    """In batches, a mask of nothing and then one of each cell."""
    rows, columns = (np.arange(length) * count // length for length, count in zip(shape[:2], grid, strict=True))
    cells, numbers = rows[:, None] * grid[1] + columns, np.arange(-1, grid[0] * grid[1])
    for start in range(0, len(numbers), _AT_ONCE):
        yield cells[..., None] == numbers[start : start + _AT_ONCE, None, None, None]
