"""Our own recipe: the shortest way that we know to a top score, from scratch.

    fer-jax train --config=fast --config.data.path=fer2013.csv --workdir=runs/fast
    fer-jax train --config=fast:ferplus --config.data.path=fer2013.csv --config.data.votes=fer2013new.csv
    fer-jax train --config=fast:ckplus --config.data.path=CK+48

docs/fast.md has the times and scores, and what each part is worth. The variant `long` trains for more than twice as
long, and `gpu` is a wider network.
"""

from fer_jax.config import preset

SETTINGS = {
    "model.name": "fast",
    "model.stem": 16,
    "model.widths": (48, 128, 256),
    "model.depths": (1, 1, 1),
    "model.views": "ten",
    "augment.flip": "alternate",
    "augment.rotation": 0.2,
    "augment.zoom": 0.15,
    "augment.shift": 0.06,
    "augment.contrast": 0.2,
    "augment.brightness": 0.1,
    "augment.mixup": 0.2,
    "train.epochs": 22,
    "train.batch_size": 128,
    "train.micro_batch": 32,
    "train.optimizer": "muon",
    "train.muon_rate": 0.033,
    "train.momentum": 0.8,
    "train.learning_rate": 0.006,
    "train.schedule": "linear",
    "train.label_smoothing": 0.1,
    "train.keep": "last",
}

LONG = {"augment.mixup": 0.5, "train.epochs": 50, "train.batch_size": 256, "train.muon_rate": 0.06}

# For a few hundred faces.
FINETUNE = {
    "model.weights": "bundled",
    "model.views": "mirror",
    "augment.mixup": 0.0,
    "train.epochs": 8,
    "train.batch_size": 64,
    "train.muon_rate": 0.02,
    "train.learning_rate": 0.004,
    "train.warmup": 0.1,
}

FERPLUS = {"data.rule": "distribution", "model.views": "mirror", "train.epochs": 24, "train.label_smoothing": 0.0}

VARIANTS = {
    "long": LONG,
    "ferplus": LONG | FERPLUS,
    "finetune": FINETUNE,
    "ckplus": FINETUNE | {"data.folds": 10, "report.pictures": False},  # its licence forbids passing images on
    # Close crops, repainted backdrops and shifted colours leave the lesion as the one thing to go by.
    "leaves": {
        "data.size": 128,
        "data.channels": 3,
        "model.size": 96,
        "model.views": "mirror",
        "model.widths": (32, 64, 128),
        "augment.rotation": 3.14,
        "augment.crop": 0.3,
        "augment.colour": 0.15,
        "augment.backdrop": 0.25,
        "augment.mixup": 0.0,
        "train.epochs": 30,
        "train.batch_size": 64,
        "train.muon_rate": 0.04,
    },
    "gpu": {
        "model.stem": 32,
        "model.widths": (64, 192, 384),
        "train.epochs": 38,
        "train.muon_rate": 0.03,
        "train.checkpoint_seconds": 60.0,
        "train.batch_size": 512,
        "train.micro_batch": None,
    },
}


def get_config(variants=""):
    settings = SETTINGS | LONG if "gpu" in variants else SETTINGS  # for its mixup, which other variants may turn off
    return preset(settings, VARIANTS, variants)
