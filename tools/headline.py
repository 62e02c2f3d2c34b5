"""Draws docs/headline.png, the README's picture, from the figures in docs/fast.md."""

from pathlib import Path

from matplotlib.figure import Figure

# Name: PFLOP of training, and accuracy on PrivateTest. Ours is the mean over seeds, then the lowest and the highest.
PUBLISHED = {"VGG-19": (29, 73.11), "VGG": (181, 73.28), "ResNet-18": (224, 73.70)}
OURS = {
    "fast": (0.75, 72.75, 72.11, 73.14),
    "fast:long": (1.72, 73.01, 72.39, 73.84),
    "fast:gpu": (2.8, 73.47, 72.97, 74.03),
}
BLUE, GREY = "#0072b2", "#666666"

figure = Figure((7, 2.7), layout="constrained")
axes = figure.subplots()
work, means, lowest, highest = zip(*OURS.values(), strict=True)
axes.vlines(work, lowest, highest, BLUE, linewidth=1)
axes.plot(work, means, "o", color=BLUE, label="fer-jax: mean and range over seeds")
axes.plot(*zip(*PUBLISHED.values(), strict=True), "s", color=GREY, label="published")
for name, (x, _, bottom, _) in OURS.items():
    axes.annotate(name, (x, bottom), (0, -11), textcoords="offset points", color=BLUE, ha="center")
for name, point in PUBLISHED.items():
    axes.annotate(name, point, (7, -4), textcoords="offset points", color=GREY)
axes.set(xscale="log", xlim=(0.5, 700), ylim=(70, 75), ylabel="Test accuracy, %")
axes.set(xlabel="Training work in PFLOP (estimated for the published networks)")
axes.set_title("FER2013, one network from scratch (any one score is ±1.45 at 95%)", loc="left", fontsize=11)
axes.xaxis.set_major_formatter("{x:g}")
axes.spines[["top", "right"]].set_visible(False)
axes.legend(loc="lower right", ncols=2, frameon=False)
figure.savefig(Path(__file__).parents[1] / "docs/headline.png", dpi=110)
