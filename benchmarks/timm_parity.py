"""Compares our features with timm's own, for the same pretrained weights on the same real images.

    python benchmarks/timm_parity.py fer2013.csv

Needs timm.
"""

import sys

import jax
import numpy as np
import timm
import torch

import fer_jax

for preset, name in [("resnet18", "resnet18.a1_in1k"), ("vgg_face", "vgg16.tv_in1k")]:
    config = fer_jax.load_config(preset)
    config.model.weights, config.model.size, config.train.precision = f"hf:timm/{name}", 224, "float32"
    config.dsd.phases = ""
    state = fer_jax.create_state(config, num_classes=7, steps_per_epoch=1)
    x = state.recipe.inputs(fer_jax.load_dataset(sys.argv[1])["validation"].images[:8])
    ours = np.asarray(jax.jit(state.recipe.module.apply)(state.variables, x)[1]["features"])
    with torch.no_grad():
        peer = timm.create_model(name, pretrained=True, num_classes=0).eval()
        theirs = peer(torch.tensor(np.asarray(x)).permute(0, 3, 1, 2)).numpy()
    print(f"{name}: features up to {theirs.max():.2f} differ by at most {np.abs(ours - theirs).max():.1e}")
