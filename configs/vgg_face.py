"""VGG-Face, with its dense layers fine-tuned by DSD (Georgescu, Ionescu and Popescu, arXiv:1804.10892).

    fer-jax train --config=vgg_face --config.data.path=fer2013.csv --config.model.weights=vgg-face.mat

The paper gives the phases, sparsity, learning rate, SGD with momentum 0.9, batch 512, flips, and an output
layer of variance 1. Assumptions: dropout 0.5, a sparsity of 0.6 on FER+ too, a tenfold drop of the rate after
ten epochs without a better validation error, and each later phase starting at a tenth of the first rate.
The paper reports 72.11% on FER2013, and 68.96% for the variant `pretrained`, which trains only the head.
The variant `imagenet` is a substitute: the same layers trained on ImageNet, which download by themselves (550 MB).
"""

from fer_jax.config import preset

SETTINGS = {
    "model.name": "vgg",
    "model.weights": "vgg-face.mat",
    "model.frozen": ("conv",),
    "model.dropout": 0.5,
    "model.output_std": 1.0,
    "model.size": 224,
    "augment.flip": "random",
    "train.epochs": 200,
    "train.batch_size": 512,
    "train.micro_batch": 128,
    "train.optimizer": "sgd",
    "train.momentum": 0.9,
    "train.learning_rate": 1e-4,
    "train.schedule": "plateau",
    "dsd.phases": "110D 40S 40D 10S",
    "dsd.sparsity": 0.6,
    "dsd.restart": 0.1,
    "head.compare": ("softmax", "local_svm"),
}

VARIANTS = {
    "ferplus": {"data.rule": "majority", "train.epochs": 400, "dsd.phases": "250D 60S 30D 60S"},
    "imagenet": {
        "model.weights": "hf:timm/vgg16.tv_in1k@b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
        "model.precision": "bfloat16",
    },
    "pretrained": {"train.epochs": 0, "head.name": "local_svm"},
}


def get_config(variants=""):
    return preset(SETTINGS, VARIANTS, variants)
