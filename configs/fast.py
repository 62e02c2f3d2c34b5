from fer_jax.config import preset

SETTINGS = {
    "model.name": "fast",
    "model.views": "mirror",
    "augment.flip": "alternate",
    "augment.rotation": 0.2,
    "augment.zoom": 0.15,
    "augment.shift": 0.06,
    "augment.contrast": 0.2,
    "augment.brightness": 0.1,
    "train.epochs": 30,
    "train.batch_size": 256,
    "train.micro_batch": 32,
    "train.optimizer": "muon",
    "train.muon_rate": 0.06,
    "train.momentum": 0.8,
    "train.learning_rate": 0.006,
    "train.schedule": "linear",
    "train.label_smoothing": 0.1,
    "train.keep": "last",
}
VARIANTS = {}


def get_config(variants=""):
    return preset(SETTINGS, VARIANTS, variants)
