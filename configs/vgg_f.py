"""VGG-f, fine-tuned whole by DSD (Georgescu, Ionescu and Popescu, arXiv:1804.10892).

    fer-jax train --config=vgg_f --config.data.path=fer2013.csv --config.model.weights=imagenet-vgg-f.mat

The paper gives the phases, dropout, learning rates, SGD with momentum 0.9, batch 512 and flips. Assumptions:
each layer takes the highest sparsity of 0.3 to 0.6 that costs at most 0.5 points on validation data, the first
two convolutions are spared except on FER+, the rate drops tenfold after ten epochs without a better validation
error, and each later phase starts at a tenth of the first rate.
The paper reports 70.30% on FER2013, and 66.09% for the variant `pretrained`, which trains only the head.
"""

from fer_jax.config import preset

SETTINGS = {
    "model.name": "vgg_f",
    "model.weights": "imagenet-vgg-f.mat",
    "model.dropout": 0.5,
    "model.conv_dropout": 0.35,
    "model.size": 224,
    "augment.flip": "random",
    "train.epochs": 750,
    "train.batch_size": 512,
    "train.micro_batch": 64,
    "train.optimizer": "sgd",
    "train.momentum": 0.9,
    "train.learning_rate": 1e-4,
    "train.schedule": "plateau",
    "dsd.phases": "300D 50S 50D 50S 100D 150S 50D",
    "dsd.spare": ("conv1", "conv2"),
    "dsd.scan": (0.3, 0.4, 0.5, 0.6),
    "dsd.tolerance": 0.005,
    "dsd.restart": 0.1,
    "head.compare": ("softmax", "local_svm"),
}

VARIANTS = {
    "ferplus": {
        "data.rule": "majority",
        "model.conv_dropout": 0.25,
        "train.epochs": 100,
        "train.learning_rate": 1e-3,
        "dsd.phases": "60D 20S 20D",
        "dsd.spare": (),
    },
    "pretrained": {"train.epochs": 0, "head.name": "local_svm"},
}


def get_config(variants=""):
    return preset(SETTINGS, VARIANTS, variants)
