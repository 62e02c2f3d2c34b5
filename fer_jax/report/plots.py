"""Training curves, confusion matrices, calibration and pruning sensitivity. A path's suffix chooses the format."""

import math
import re
import warnings
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from fer_jax.report.tables import width
from fer_jax.runtime.files import locate, replacing
from fer_jax.runtime.fonts import fonts_for

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#666666"  # told apart with any colour vision
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # for every text that holds a user's name
NOT_XML = re.compile(r"[\x00-\x1f\ud800-\udfff]")  # control characters, and the bytes of a name that is not UTF-8
SHORT_NAME, LINE = 14, 28  # in characters: a name that fits under a column, and a line of one beside a row


def plot_curves(history: Sequence[Mapping[str, Any]], path: Path | str, title: str) -> None:
    """Draws loss and accuracy by epoch, with sparse epochs shaded, and the sparsity if there is any."""
    panels = ["loss", "accuracy"] + ["sparsity"] * any(epoch.get("sparsity") for epoch in history)
    figure = Figure(figsize=(4.6 * len(panels), 3.8), layout="constrained")
    figure.suptitle(title, **LITERAL)
    epochs = [epoch["epoch"] for epoch in history]
    marker = "." if len(history) <= 30 else None
    for axes, name in zip(figure.subplots(1, len(panels)), panels, strict=True):
        for key, label, colour in (name, "train", BLUE), (f"validation_{name}", "validation", ORANGE):
            values = np.array([epoch.get(key) for epoch in history], float)
            axes.plot(epochs, values, color=colour, label=label, marker=marker)
        _shade_sparse_phases(axes, history)
        axes.set(xlabel="Epoch", ylabel=name.capitalize())
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
        if name != "loss":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        _lighten(axes)
    figure.axes[0].legend(frameon=False)
    _save(figure, path)


def plot_confusion(confusion: ArrayLike, classes: Sequence[str], path: Path | str, title: str) -> None:
    """Draws counts, with a row for each true class, as shares of their row.

    Long names are wrapped or shortened, and the columns then go by number. So does a name that no installed font
    can draw, except in an SVG, whose text is drawn by the reader's fonts.
    """
    counts = np.asarray(confusion)
    totals = counts.sum(1)
    shares = counts / np.maximum(totals, 1)[:, None]
    roomy = len(classes) <= 12
    font_size = 10 if roomy else 8
    side = float(np.clip(len(classes) * (0.65 if roomy else 0.26), 4, 20))

    # The matrix fills the figure, and the saved picture grows around it to fit names of any length.
    figure = Figure(figsize=(side, side))
    axes = figure.add_axes((0, 0, 1, 1))
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(
        image, axes.inset_axes((1.03, 0, 0.2 / side, 1)), format=PercentFormatter(1), label="Share of the row"
    )
    fonts, as_text = fonts_for("".join(classes)), str(path).endswith(".svg")
    names = [name if (not NOT_XML.search(name) if as_text else fonts.draws(name)) else "" for name in classes]
    ticks = range(len(classes))
    style: dict[str, Any] = LITERAL | {"size": font_size, "family": [*fonts.families(), "sans-serif"]}
    if all(0 < width(name) <= SHORT_NAME for name in names):
        axes.set_xticks(ticks, names, rotation=45, ha="right", rotation_mode="anchor", **style)
    else:
        axes.set_xticks(ticks, [str(place + 1) for place in ticks], rotation=90 * (len(classes) >= 100), **style)
        fitted = [_fitted(name, *((3, LINE) if roomy else (1, 3 * LINE // 2))) for name in names]
        names = [f"{number}. {name}" if name else f"class {number}" for number, name in enumerate(fitted, 1)]
    axes.set_yticks(ticks, [f"{name} ({total:,})" for name, total in zip(names, totals, strict=True)], **style)
    axes.set(xlabel="Predicted class", ylabel="True class (samples)")
    axes.set_title(title, pad=14, **LITERAL)
    # A small cell has room for a whole percentage only, so one that would read 0 stays empty.
    for row, column in np.argwhere(counts if roomy else shares > 0.005):
        share = shares[row, column]
        text = f"{share:.1%}\n{counts[row, column]:,}" if roomy else f"{100 * share:.0f}"
        colour = "white" if share > 0.55 else "black"
        axes.text(column, row, text, ha="center", va="center", color=colour, size=font_size - 1)
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        if as_text:
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        _save(figure, path)


def plot_calibration(
    confidence: np.ndarray, accuracy: np.ndarray, counts: np.ndarray, path: Path | str, title: str
) -> None:
    """Draws accuracy by confidence, with each bin's area by its number of samples."""
    figure = Figure(figsize=(4.8, 4.4), layout="constrained")
    axes, gap = figure.subplots(), np.average(np.abs(accuracy - confidence), weights=counts)
    axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    axes.scatter(confidence, accuracy, 10 + 400 * counts / counts.sum(), BLUE, clip_on=False)
    axes.set(xlabel="Confidence (area: share of the samples)", ylabel="Accuracy", xlim=(0, 1), ylim=(0, 1))
    axes.set_title(f"{title}\nmean gap {100 * gap:.1f} points", size="medium", pad=12, **LITERAL)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _lighten(axes)
    _save(figure, path)


def plot_sensitivity(
    baseline: float, accuracies: Mapping[str, Mapping[float, float]], chosen: Mapping[str, float], path: Path | str
) -> None:
    """Draws, for each layer pruned alone, the validation accuracy by rate, and rings the chosen rate."""
    columns = int(np.clip(len(accuracies), 1, 4))
    rows = max(1, math.ceil(len(accuracies) / columns))
    figure = Figure(figsize=(max(2.8 * columns, 5.6), 2.1 * rows + 0.9), layout="constrained")
    figure.suptitle("Each layer pruned alone (dashed: unpruned; ring: chosen)")
    figure.supxlabel("Share of weights pruned", size="medium")
    figure.supylabel("Validation accuracy", size="medium")
    for index, (layer, by_rate) in enumerate(accuracies.items(), 1):
        first = figure.axes[0] if figure.axes else None
        axes = figure.add_subplot(rows, columns, index, sharex=first, sharey=first)
        curve = {0.0: baseline, **dict(sorted(by_rate.items()))}
        axes.axhline(baseline, color=GREY, linestyle="--", linewidth=1)
        axes.plot(list(curve), list(curve.values()), color=BLUE, marker=".")
        if (rate := chosen.get(layer)) in curve:
            axes.plot(rate, curve[rate], "o", color=ORANGE, fillstyle="none", markersize=11, clip_on=False)
        axes.set_title(layer, size="medium", family=fonts_for(layer).families(), **LITERAL)
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        _lighten(axes)
    _save(figure, path)


def _fitted(name: str, lines: int, columns: int) -> str:
    """Wrapped, and without its middle if it is still too long: names often differ only at their ends."""
    length = columns * len(name) // width(name) if width(name) else columns  # of a line, in this name's characters
    if len(name) > lines * length:
        kept = (lines * length - 1) // 2
        name = f"{name[:kept]}…{name[-kept:]}"
    wrapped = re.findall(rf".{{1,{length}}}(?:$|(?<=[ _/-]))|.{{{length}}}", name)  # a folder's name has _ for spaces
    return "\n".join(map(str.strip, wrapped if len(wrapped) <= lines else re.findall(rf".{{1,{length}}}", name)))


def _shade_sparse_phases(axes: Axes, history: Sequence[Mapping[str, Any]]) -> None:
    phases = [list(epochs) for sparse, epochs in groupby(history, lambda e: e.get("sparse")) if sparse]
    for index, phase in enumerate(phases):
        start, end = phase[0]["epoch"] - 0.5, phase[-1]["epoch"] + 0.5
        axes.axvspan(start, end, color=GREY, alpha=0.15, linewidth=0, label=None if index else "sparse phase")


def _lighten(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def _save(figure: Figure, path: Path | str) -> None:
    with replacing(locate(path)) as draft:
        figure.savefig(draft, dpi=120, bbox_inches="tight")
