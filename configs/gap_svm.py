"""A small CNN with global average pooling, whose softmax a kernel SVM then replaces.

Qiao, Hou and Liu, Journal of Computer Applications 42(4), 2022, doi:10.11772/j.issn.1001-9081.2021071270.

    fer-jax train --config=gap_svm --config.data.path=fer2013.csv --workdir=runs/gap
    fer-jax train --config=gap_svm:ckplus --config.data.path=CK+48 --workdir=runs/ck

The paper gives the layers, batch size, epochs, dropout and learning rate. Assumptions: ReLU, He initialisation,
no normalisation layers, dropout on the pooled features, Adam, an RBF kernel, and the kinds and amounts of
augmentation. The splits are the official ones; `paper_split` takes the paper's. `assumptions` is a sweep of short
runs that each change one of them. docs/papers.md has the scores.
"""

from fer_jax.config import preset

SETTINGS = {
    "model.name": "gap_cnn",
    "model.dropout": 0.2,
    "augment.flip": "random",
    "augment.rotation": 0.17,
    "augment.zoom": 0.1,
    "augment.shift": 0.1,
    "train.epochs": 200,
    "train.batch_size": 24,
    "train.optimizer": "adam",
    "train.learning_rate": 1e-3,
    "head.name": "svm",
}

VARIANTS = {
    "ckplus": {"data.folds": 10, "report.pictures": False},  # its licence forbids passing images on
    "ferplus": {"data.rule": "majority"},
    "paper_split": {"data.protocol": "paper_split", "data.folds": None},
    "assumptions": {
        "data.score_test": False,
        "train.epochs": 20,
        "sweep.cases": [
            {},
            {"model.options.batch_norm": True},
            {"augment.rotation": 0.0, "augment.zoom": 0.0, "augment.shift": 0.0},
            {"augment.rotation": 0.34, "augment.zoom": 0.2, "augment.shift": 0.15},
            {"train.schedule": "cosine"},
            {"head.C": (0.1, 0.3, 1, 3, 10, 30, 100), "head.gamma": (0.0005, 0.002, 0.004, 0.008, 0.016, 0.032)},
        ],
    },
}


def get_config(variants=""):
    return preset(SETTINGS, VARIANTS, variants)
