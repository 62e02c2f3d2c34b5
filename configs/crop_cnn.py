"""A 13-layer CNN for crop diseases (Zhang, Tan and Fan, 2020, doi:10.3969/j.issn.0517-6611.2020.05.068).

    fer-jax train --config=crop_cnn --config.data.path=plantvillage --workdir=runs/crop
    fer-jax train --config=crop_cnn:tables --config.data.path=plantvillage --workdir=runs/crop-tables

The paper gives the convolutions, input size, epochs, batch size, learning rate and rotated copies. Assumptions:
dense layers of 1024 and 512, its regularisation as L2 on their kernels, and copies that top each class up toward
the largest. The ten folds keep a leaf's photos together; `paper_split` ignores leaves, as the paper does.
`tables` is the sweep behind its pooling and optimiser tables, on one split. docs/papers.md has the scores.
"""

from fer_jax.config import preset

SETTINGS = {
    "data.size": 128,
    "data.channels": 3,
    "data.folds": 10,
    "model.name": "crop_cnn",
    "model.pooling": "average",
    "train.epochs": 30,
    "train.batch_size": 64,
    "train.optimizer": "adam",
    "train.learning_rate": 1e-3,
    "train.dense_l2": 0.005,
    "train.rotated_copies": True,
}

VARIANTS = {
    "tables": {
        "data.folds": None,
        "sweep.cases": [{}, {"model.pooling": "max"}, {"train.optimizer": "rmsprop"}, {"train.optimizer": "adagrad"}],
    },
}


def get_config(variants=""):
    return preset(SETTINGS, VARIANTS, variants)
