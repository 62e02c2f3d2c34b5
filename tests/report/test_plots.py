import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from fer_jax.report.plots import plot_confusion, plot_curves, plot_sensitivity

NOT_MATHS = r"$\cheap_$"  # matplotlib raises if it parses this


@pytest.fixture
def figures(monkeypatch):
    """The figures that get saved."""
    saved, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda self, *a, **k: (saved.append(self), save(self, *a, **k)))
    return saved


def epoch(number, **extra):
    scores = {"loss": 1 / number, "accuracy": 0.5, "validation_loss": 2.0, "validation_accuracy": number / 10}
    return {"epoch": number, **scores, **extra}


def test_curves_shade_the_sparse_phases(tmp_path, figures):
    history = [epoch(n, sparse=n in (2, 3, 5), sparsity=0.6 * (n in (2, 3, 5))) for n in range(1, 6)]
    plot_curves(history, tmp_path / "curves.png", NOT_MATHS)
    loss, accuracy, sparsity = figures[0].axes
    assert [(span.get_x(), span.get_width()) for span in loss.patches] == [(1.5, 2), (4.5, 1)]
    assert list(accuracy.lines[1].get_ydata()) == [0.1, 0.2, 0.3, 0.4, 0.5]
    assert list(sparsity.lines[0].get_ydata()) == [0, 0.6, 0.6, 0, 0.6]
    assert Image.open(tmp_path / "curves.png").format == "PNG"


def test_one_dense_epoch_has_two_panels(tmp_path, figures):
    plot_curves([epoch(1)], tmp_path / "curves.svg", "run")
    assert len(figures[0].axes) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["curves.svg"]


def test_confusion_shows_shares_of_the_true_class(tmp_path, figures):
    plot_confusion([[3, 1, 0], [0, 0, 0], [0, 0, 2]], ["a", NOT_MATHS, "c"], tmp_path / "c.png", NOT_MATHS)
    axes = figures[0].axes[0]
    np.testing.assert_array_equal(axes.images[0].get_array(), [[0.75, 0.25, 0], [0, 0, 0], [0, 0, 1]])
    assert [label.get_text() for label in axes.get_yticklabels()] == ["a (4)", f"{NOT_MATHS} (0)", "c (2)"]


def test_sensitivity_rings_the_chosen_rate(tmp_path, figures):
    accuracies = {NOT_MATHS: {0.6: 0.5, 0.3: 0.69}, "spared": {0.3: 0.4}}
    plot_sensitivity(0.7, accuracies, {NOT_MATHS: 0.3}, tmp_path / "sensitivity.png")
    pruned, spared = figures[0].axes
    assert pruned.lines[1].get_xydata().tolist() == [[0, 0.7], [0.3, 0.69], [0.6, 0.5]]
    assert pruned.lines[2].get_xydata().tolist() == [[0.3, 0.69]]
    assert len(spared.lines) == 2
