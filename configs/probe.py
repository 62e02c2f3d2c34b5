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

LEAVES = {
    "data.size": 224,
    "data.channels": 3,
    "model.name": "convnext",
    "model.weights": "hf:timm/convnext_tiny.fb_in22k@342f2588bb2ea79d793d0712c9be16ec6ae0149a",
    "model.views": "mirror",
    "model.precision": "bfloat16",
    # A search on a hundred validation photos does worse than these.
    "head.gamma": (0.5 / 1152,),  # over the features' width
    "head.ridge": (0.03,),
}

# The two blocks of fusion:leaves.
LEAVES_CONVNEXT = LEAVES | {
    "model.features": ("stage1/mean", "stage2/mean", "block09", "block12", "stage3/mean", "block16", "features"),
    "head.gamma": (0.25 / 2976,),
    "head.ridge": (0.003,),
}
LEAVES_DINOV2 = LEAVES_CONVNEXT | {
    "model.name": "vit",
    "model.weights": "hf:timm/vit_small_patch14_dinov2.lvd142m@4610ca143709d58a633b6397a74412c2c3842454",
    "model.views": "single",
    "model.features": tuple(f"block{n:02}/{kind}" for n in (4, 6, 8, 9, 10, 12) for kind in ("class", "mean")),
    "head.gamma": (0.25 / 4608,),
}

VARIANTS = {
    "ferplus": {"data.rule": "distribution"},
    "leaves": LEAVES,
    "leaves_convnext": LEAVES_CONVNEXT,
    "leaves_dinov2": LEAVES_DINOV2,
}


def get_config(variants=""):
    return preset(SETTINGS, VARIANTS, variants)
