"""A run's scores as tables, and as text for a terminal."""

from collections.abc import Mapping
from typing import Any

from fer_jax.report.tables import Table, as_text

Results = Mapping[str, Any]
Score = Mapping[str, Any]


def describe_run(results: Results) -> str:
    parts = ["\n".join([f"Protocol: {protocol(results)}", *results["notes"]]), as_text(score_table(results))]
    if results["blocks"]:
        parts.append(as_text(block_table(results)))
    if results["folds"]:
        parts.append(as_text(fold_table(results)))
    return "\n\n".join([*parts, f"The saved model uses the {results['head']} head."])


def describe_evaluation(score: Score) -> str:
    parts = "\n".join(score["notes"]), as_text(evaluation_table(score)), as_text(class_table(score))
    return "\n\n".join(filter(None, parts))


def headline(results: Results) -> tuple[str, Score]:
    """The saved head's score on the test split or, if the run left that unscored, on the validation split."""
    return list(results["scores"][results["head"]].items())[-1]


def protocol(results: Results) -> str:
    counts = ", ".join(f"{count:,} {split}" for split, count in results["counts"].items())
    return f"{results['protocol']} ({counts})"


def scored_images(score: Score) -> str:
    """What an evaluation has scored."""
    images = f"{score['count']:,} {'test ' * (score['split'] == 'test')}images"
    return images + ", among shared classes" * score["shared_classes"]


def evaluation_table(score: Score) -> Table:
    return _scores({score["split"]: score})


def score_table(results: Results) -> Table:
    by_head = results["scores"].items()
    return _scores({f"{head}, {split}": score for head, splits in by_head for split, score in splits.items()})


def block_table(results: Results) -> Table:
    """Each block alone and all fused, under each head."""
    columns = [(head, split) for head, splits in results["scores"].items() for split in splits]
    rows = [
        [name, *(percent(scores[head][split]["accuracy"]) for head, split in columns)]
        for name, scores in {**results["blocks"], "all fused": results["scores"]}.items()
    ]
    return [["", *(f"{head}, {split}" for head, split in columns)], *rows]


def fold_table(results: Results) -> Table:
    return [["fold", *map(str, range(len(results["folds"])))], ["accuracy", *map(percent, results["folds"])]]


def class_table(score: Score) -> Table:
    rows = [
        [name, *(percent(figures[key]) for key in ("recall", "precision", "f1")), f"{figures['count']:,}"]
        for name, figures in score["per_class"].items()
        if figures["count"]
    ]
    return [["", "recall", "precision", "F1", "images"], *rows]


def percent(fraction: float | None) -> str:
    return "none" if fraction is None else f"{fraction:.2%}"


def interval(low: float, high: float) -> str:
    return f"{low:.1%} to {high:.1%}"


def _scores(scores: Mapping[str, Score]) -> Table:
    rows = [["", "accuracy", "95% interval", "on unseen images", "mean of classes", "macro F1"]]
    for name, score in scores.items():
        others = (percent(score[key]) for key in ("accuracy_unseen", "mean_class_accuracy", "macro_f1"))
        rows.append([name, percent(score["accuracy"]), interval(*score["interval"]), *others])
    return rows
