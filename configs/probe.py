"""A frozen pretrained network under kernel ridge regression. It downloads its weights by itself.

    fer-jax train --config=probe --config.data.path=fer2013.csv --workdir=runs/probe
    fer-jax train --config=probe:leaves --config.data.path=plantvillage --config.data.folds=3 --workdir=runs/leaves

The network is CLIP's ViT-B/16 (600 MB with its text tower), and for `leaves` ConvNeXt-T (180 MB). Any other
`model.weights` brings its own architecture. docs/probe.md has the times and the scores.
"""

from fer_jax.config import preset

SETTINGS = {
    "model.name": "vit",
    "model.weights": "hf:timm/vit_base_patch16_clip_224.openai@977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d",
    "model.size": 224,
    "model.features": ("multilayer",),
    "model.precision": "int8",
    "train.epochs": 0,
    "head.name": "kernel_ridge",
}

VARIANTS = {
    "ferplus": {"data.rule": "distribution"},
    "leaves": {
        "data.size": 224,
        "data.channels": 3,
        "model.name": "convnext",
        "model.weights": "hf:timm/convnext_tiny.fb_in22k@342f2588bb2ea79d793d0712c9be16ec6ae0149a",
        "model.views": "mirror",
        "model.precision": "bfloat16",
        # A search on a hundred validation photos does worse than these.
        "head.gamma": (0.5 / 1152,),  # over the features' width
        "head.ridge": (0.03,),
    },
}


def get_config(variants=""):
    return preset(SETTINGS, VARIANTS, variants)
