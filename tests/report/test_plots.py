import base64
import itertools
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.figure import Figure
from PIL import Image

import fer_jax
from fer_jax.inference.annotate import _caption
from fer_jax.report.plots import plot_confusion, plot_curves, plot_sensitivity
from fer_jax.runtime.fonts import fonts_for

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


@pytest.mark.parametrize("count", [5, 30])
def test_long_names_leave_the_matrix_its_room(tmp_path, figures, count):
    names = [f"Corn_(maize)___Cercospora_leaf_spot Gray_leaf_spot_{'very_' * 20}late_{n}" for n in range(count)]
    plot_confusion(np.eye(count, dtype=int), names, tmp_path / "c.png", "title")
    (axes,), picture = figures[0].axes, Image.open(tmp_path / "c.png")
    side = 120 * figures[0].get_figwidth()
    assert side > 0.45 * picture.width and side > 0.75 * picture.height
    for number, label in enumerate(axes.get_yticklabels()):
        assert label.get_text().startswith(f"{number + 1}. Corn_")
        assert label.get_text().replace("\n", "").endswith(f"late_{number} (1)")
    boxes = [label.get_window_extent() for label in axes.get_yticklabels()]
    assert not any(one.overlaps(other) for one, other in itertools.pairwise(boxes))


@pytest.fixture
def installed(monkeypatch):
    """The machine's fonts, as a list to fill."""
    paths = []
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)
    fonts_for.cache_clear()
    yield paths
    fonts_for.cache_clear()


def block_font(path, character):
    """A font that draws one character, as a filled square."""
    pen, font = TTGlyphPen(None), FontBuilder(1000)
    pen.moveTo((0, 0))
    for corner in (0, 800), (900, 800), (900, 0):
        pen.lineTo(corner)
    pen.closePath()
    font.setupGlyphOrder([".notdef", "block"])
    font.setupCharacterMap({ord(character): "block"})
    font.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "block": pen.glyph()})
    font.setupHorizontalMetrics(dict.fromkeys([".notdef", "block"], (1000, 0)))
    font.setupHorizontalHeader(ascent=900, descent=-100)
    font.setupNameTable({"familyName": "Blocks", "styleName": "Regular"})
    font.setupOS2()
    font.setupPost()
    font.save(path)
    return str(path)


@pytest.mark.filterwarnings("error")  # Matplotlib warns of each character that it cannot draw
def test_a_name_is_drawn_by_an_installed_font_or_else_numbered(tmp_path, figures, installed):
    (tmp_path / "damaged.ttf").write_text("no font")
    installed += [str(tmp_path / "damaged.ttf"), block_font(tmp_path / "blocks.ttf", "喜")]
    plot_confusion(np.eye(3, dtype=int), ["喜", "怒", "c"], tmp_path / "c.png", "title")
    assert [label.get_text() for label in figures[0].axes[0].get_yticklabels()] == [
        "1. 喜 (1)",
        "class 2 (1)",
        "3. c (1)",
    ]
    face = {"probabilities": {"喜": 0.5, "怒": 0.5}, "track": None, "unfamiliar": False}
    assert _caption(face | {"label": "怒"}, 14)[0] == "class 2 50%"
    assert _caption(face | {"label": "喜"}, 14)[1].getname()[0] == "Blocks"


@pytest.mark.filterwarnings("error")
def test_without_a_font_the_page_leaves_the_names_to_its_reader(tmp_path, installed, caplog):
    points = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
    fer_jax.run({}, tmp_path, data=fer_jax.from_arrays(points, ["高兴", "<b>悲伤", "not UTF-8 \udce9"] * 20))
    (drawn,) = re.findall(r"svg\+xml;base64,([^\"]*)", (tmp_path / "report.html").read_text(encoding="utf-8"))
    assert {"class 2 (2)", "1. <b>悲伤 (2)", "3. 高兴 (2)"} <= set(
        ElementTree.fromstring(base64.b64decode(drawn)).itertext()
    )
    assert "fonts-noto-cjk" in caplog.text
