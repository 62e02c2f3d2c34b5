"""A small CNN with global average pooling, whose softmax a kernel SVM then replaces.

Qiao, Hou and Liu, Journal of Computer Applications 42(4), 2022, doi:10.11772/j.issn.1001-9081.2021071270.

    fer-jax train --config=gap_svm --config.data.path=fer2013.csv --workdir=runs/gap
    fer-jax train --config=gap_svm:ckplus --config.data.path=CK+48 --workdir=runs/ck

The paper gives the layers, batch size, epochs, dropout and learning rate. Assumptions: ReLU, He initialisation,
no normalisation layers, dropout on the pooled features, Adam, an RBF kernel, and the kinds and amounts of
augmentation. The splits are the official ones; `paper_split` takes the paper's. docs/papers.md has the scores.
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
}


def get_config(variants=""):
    return preset(SETTINGS, VARIANTS, variants)
