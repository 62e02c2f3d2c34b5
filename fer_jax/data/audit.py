"""What is in a data set, and what in it would mislead training or flatter a score."""

from itertools import combinations
from typing import Any

import numpy as np

from fer_jax.data.border import border_accuracy
from fer_jax.data.quality import conflicting, flat
from fer_jax.data.samples import Source

EXAMPLES = 5
TELLING = 0.25  # of the way from chance to no errors: past this, a border gives the class away


def audit(source: Source) -> dict[str, Any]:
    """A report that `json.dumps` takes. Data without splits has the one split "all"."""
    samples = source.samples
    on_disk = source.splits or {"all": np.arange(len(samples))}
    # FER+'s rules leave rows out, and published counts are of those that remain.
    counted = samples.trainable if source.layout == "ferplus" else np.ones(len(samples), bool)
    splits = {name: rows[counted[rows]] for name, rows in on_disk.items()}
    hashes, labels, groups = samples.hashes, samples.labels, samples.groups

    distinct, copies = np.unique(hashes[counted], return_counts=True)
    repeated = counted & np.isin(hashes, distinct[copies > 1])
    conflicts = conflicting(hashes, labels)
    is_flat = counted & flat(samples.images)
    held_out = [name for name in splits if name != "train"] if "train" in splits else []
    leaked = {name: splits[name][np.isin(hashes[splits[name]], hashes[splits["train"]])] for name in held_out}

    border = border_accuracy(samples)

    def shared(values: np.ndarray) -> dict[str, int]:
        pairs = combinations(splits, 2)
        return {f"{a}/{b}": len(np.intersect1d(values[splits[a]], values[splits[b]])) for a, b in pairs}

    def copies_of(mask: np.ndarray) -> list[list[str]]:
        firsts = list(dict.fromkeys(hashes[mask].tolist()))[:EXAMPLES]
        return [samples.ids[mask & (hashes == np.uint64(first))][:EXAMPLES].tolist() for first in firsts]

    return {
        "path": source.path,
        "layout": source.layout,
        "image_shape": list(samples.images.shape[1:]),
        "classes": source.classes,
        "counts": {name: len(rows) for name, rows in splits.items()},
        "class_counts": {
            name: {title: int((labels[rows] == i).sum()) for i, title in enumerate(source.classes)}
            for name, rows in splits.items()
        },
        "unlabelled": {name: int((labels[rows] < 0).sum()) for name, rows in splits.items()},
        "left_out": {name: len(on_disk[name]) - len(rows) for name, rows in splits.items()},
        "distinct_images": len(distinct),
        "repeated_images": int((copies > 1).sum()),
        "conflicting_images": len(np.unique(hashes[conflicts])),
        "flat_images": int(is_flat.sum()),
        "in_train": {name: len(rows) for name, rows in leaked.items()},
        "shared_images": shared(hashes),
        "groups": None if groups is None else len(np.unique(groups[counted])),
        "shared_groups": {} if groups is None else shared(groups),
        "border_accuracy": border and border[0],
        "border_predicts_class": border is not None and (border[0] - border[1]) / (1 - border[1]) > TELLING,
        "examples": {
            "repeated": copies_of(repeated),
            "conflicting": copies_of(conflicts),
            "flat": samples.ids[is_flat][:EXAMPLES].tolist(),
            "in_train": {name: samples.ids[rows[:EXAMPLES]].tolist() for name, rows in leaked.items()},
        },
        "notes": source.notes,
    }


def describe(report: dict[str, Any]) -> str:
    """An audit's report as text."""
    height, width, channels = report["image_shape"]
    total, colour = sum(report["counts"].values()), "grey" if channels == 1 else "RGB"
    title = (
        f"{report['path']} ({report['layout']}): {_count(total, 'sample')}, "
        f"{report['distinct_images']:,} distinct, read as {width}×{height} {colour}"
    )
    if report["groups"] is not None:
        title += f", in {_count(report['groups'], 'group')}"
    findings = _findings(report) or ["No image is repeated or flat, and nothing is shared between splits."]
    sections = [[title], _table(report), findings, report["notes"]]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _table(report: dict[str, Any]) -> list[str]:
    splits = list(report["counts"])
    counts = [(name, [report["class_counts"][split][name] for split in splits]) for name in report["classes"]]
    for name, key in [("(no label)", "unlabelled"), ("total", "counts"), ("(left out)", "left_out")]:
        if any(report[key].values()):
            counts.append((name, list(report[key].values())))
    rows = [("", splits), *((name, [f"{n:,}" for n in numbers]) for name, numbers in counts)]
    width = max(len(name) for name, _ in rows)
    return [name.ljust(width) + "".join(cell.rjust(12) for cell in cells) for name, cells in rows]


def _findings(report: dict[str, Any]) -> list[str]:
    examples, lines = report["examples"], []

    def add(finding: str, n: int, ids: list[str], detail: str = "") -> None:
        if n:
            lines.append(f"{finding}: {n:,}{detail}" + (f" (such as {', '.join(ids[:2])})" if ids else ""))

    for key, finding in [("repeated", "that occur more than once"), ("conflicting", "with conflicting labels")]:
        add(f"Images {finding}", report[f"{key}_images"], [" = ".join(ids) for ids in examples[key][:1]])
    add("Samples of one flat colour", report["flat_images"], examples["flat"])
    for split, n in report["in_train"].items():
        share = f", or {n / max(report['counts'][split], 1):.1%}"
        add(f"{split.capitalize()} samples that are also in training", n, examples["in_train"][split], share)
    add("Images in both validation and test", report["shared_images"].get("validation/test", 0), [])
    for pair, n in report["shared_groups"].items():
        add(f"Groups in both {pair.replace('/', ' and ')}", n, [])
    if report["border_predicts_class"]:
        lines.append(
            f"Warning: eight border pixels alone predict the class, at {report['border_accuracy']:.1%} over the "
            "classes. A model can score well by the backdrop, and fail on other photos."
        )
    return lines


def _count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"
