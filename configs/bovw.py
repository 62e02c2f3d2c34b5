"""Visual words alone, under the global and the local SVM (Georgescu, Ionescu and Popescu, arXiv:1804.10892).

    fer-jax train --config=bovw --config.data.path=fer2013.csv --workdir=runs/bovw

Assumptions: SIFT at every pixel with bins of 3 pixels, and the sizes of the four vocabularies.
docs/fusion.md has the time and the score.
"""

from fer_jax.config import preset

SETTINGS = {
    "fusion.blocks": ("words",),
    "words.grids": (1, 2, 3, 4),
    "words.n_words": (17_000, 14_000, 11_000, 8_000),
    "head.name": "local_svm",
    "head.compare": ("linear_svm",),
}

VARIANTS = {"ferplus": {"data.rule": "majority"}}


def get_config(variants=""):
    return preset(SETTINGS, VARIANTS, variants)
