"""Networks and visual words, fused under an SVM (Georgescu, Ionescu and Popescu, arXiv:1804.10892).

    fer-jax train --config=fusion --config.data.path=fer2013.csv --workdir=runs/fusion
    fer-jax train --config=fusion --config.data.path=fer2013.csv --config.fusion.runs=runs/fast,runs/resnet18

The blocks are our own, and need no manual download. The variant `vgg` has the paper's five, for which it
reports 75.42% on FER2013 and 86.71% on FER+. It reads vgg-face.mat and imagenet-vgg-f.mat in the current folder.
docs/fusion.md has the times and the scores.
"""

from fer_jax.config import preset

SETTINGS = {
    "fusion.blocks": ("words", "fast", "fast:gpu", "resnet18:long"),
    "head.name": "best",
    "head.compare": ("local_svm", "linear_svm"),
}


def get_config(variants=""):
    plus = ":ferplus" if "ferplus" in variants else ""
    vgg = ("words", "vgg_face:pretrained", f"vgg_face{plus}", f"vgg_f{plus}", f"vgg13{plus}")
    options = {
        "ferplus": {"data.rule": "majority", "fusion.blocks": ("words", "bundled")},
        "vgg": {"fusion.blocks": vgg, "head.name": "local_svm"},
    }
    return preset(SETTINGS, options, variants)
