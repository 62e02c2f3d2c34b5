"""Whether dense-sparse-dense training helps: a sweep of DSD against dense training, at equal steps and rates.

    fer-jax train --config=dsd --config.data.path=fer2013.csv --workdir=runs/dsd

The network is that of `fast`. With flips as the only augmentation it overfits, which is what DSD is meant to cure.
The optimiser is that of Georgescu, Ionescu and Popescu (arXiv:1804.10892): SGD with momentum 0.9, batch 512 and a
sparsity of 0.6, with each later phase at a tenth of the first rate. docs/dsd.md has the scores.
"""

from fer_jax.config import preset

SETTINGS = {
    "model.name": "fast",
    "model.views": "mirror",
    "augment.flip": "random",
    "train.epochs": 40,
    "train.batch_size": 512,
    "train.optimizer": "sgd",
    "train.momentum": 0.9,
    "train.learning_rate": 0.1,
    "train.warmup": 0.05,
    "train.weight_decay": 0.005,
    "train.keep": "last",
    "dsd.sparsity": 0.6,
    "dsd.spare": ("conv0", "output"),
    "dsd.restart": 0.1,
    "sweep.grid": {"dsd.phases": ("2D 1D 1D", "2D 1S 1D")},
    "sweep.seeds": (0, 1, 2),
}

VARIANTS = {"ferplus": {"data.rule": "majority"}}


def get_config(variants=""):
    return preset(SETTINGS, VARIANTS, variants)
