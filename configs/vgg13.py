"""VGG-13 from scratch, as Georgescu, Ionescu and Popescu train it (arXiv:1804.10892).

    fer-jax train --config=vgg13 --config.data.path=fer2013.csv --workdir=runs/vgg13

The paper gives SGD with momentum 0.9, batch 512 and flips. The layers, dropout and 64×64 input are those of
Barsoum et al. (2016). Assumptions: the first weights, a learning rate of 0.02, 100 epochs, and that the rate drops
tenfold after ten epochs without a better validation error. The paper reports 66.87% on FER2013.
"""

from fer_jax.config import preset

SETTINGS = {
    "model.name": "vgg",
    "model.widths": (64, 128, 256, 256),
    "model.depths": (2, 2, 3, 3),
    "model.hidden": (1024, 1024),
    "model.conv_dropout": 0.25,
    "model.dropout": 0.5,
    "model.init_scale": 1.5,  # dropout and pooling swell the activations, so He's 2 makes the first steps overshoot
    "model.size": 64,
    "augment.flip": "random",
    "train.epochs": 100,
    "train.batch_size": 512,
    "train.micro_batch": 32,
    "train.optimizer": "sgd",
    "train.momentum": 0.9,
    "train.learning_rate": 2e-2,
    "train.schedule": "plateau",
    "train.patience": 10,
    "train.drop": 0.1,
    "dsd.restart": 0.1,
    "head.compare": ("softmax", "local_svm"),
}

VARIANTS = {"ferplus": {"data.rule": "majority"}}


def get_config(variants=""):
    return preset(SETTINGS, VARIANTS, variants)
