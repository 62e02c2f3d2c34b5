"""Scores as text for a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

Score = Mapping[str, Any]


def describe_run(results: Mapping[str, Any]) -> str:
    counts = ", ".join(f"{count:,} {split}" for split, count in results["counts"].items())
    scores = {
        f"{head}, {split}": score for head, splits in results["scores"].items() for split, score in splits.items()
    }
    lines = [f"Protocol: {results['protocol']} ({counts})", *results["notes"], "", *_scores(scores), ""]
    if results["blocks"]:
        lines += [*_blocks({**results["blocks"], "all fused": results["scores"]}), ""]
    if results["folds"]:
        lines.append("Folds: " + " ".join(f"{accuracy:.1%}" for accuracy in results["folds"]))
    return "\n".join([*lines, f"The saved model uses the {results['head']} head."])


def describe_evaluation(score: Score) -> str:
    classes = [
        [name, *(_percent(figures[key]) for key in ("recall", "precision", "f1")), f"{figures['count']:,}"]
        for name, figures in score["per_class"].items()
        if figures["count"]
    ]
    by_class = _table([["", "recall", "precision", "F1", "images"], *classes])
    return "\n".join([*score["notes"], "", *_scores({score["split"]: score}), "", *by_class])


def _scores(scores: Mapping[str, Score]) -> list[str]:
    rows = [["", "accuracy", "95% interval", "on unseen images", "mean of classes", "macro F1"]]
    for name, score in scores.items():
        others = (_percent(score[key]) for key in ("accuracy_unseen", "mean_class_accuracy", "macro_f1"))
        rows.append([name, _percent(score["accuracy"]), "{:.1%} to {:.1%}".format(*score["interval"]), *others])
    return _table(rows)


def _blocks(blocks: Mapping[str, Mapping[str, Mapping[str, Score]]]) -> list[str]:
    """Each block alone and all fused, under each head."""
    columns = [(head, split) for head, splits in blocks["all fused"].items() for split in splits]
    rows = [
        [name, *(_percent(scores[head][split]["accuracy"]) for head, split in columns)]
        for name, scores in blocks.items()
    ]
    return _table([["", *(f"{head}, {split}" for head, split in columns)], *rows])


def _percent(fraction: float | None) -> str:
    return "none" if fraction is None else f"{fraction:.2%}"


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    first, *rest = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], rest)]) for row in rows]
