"""LeNet-5 with a softmax: the baseline of `gap_svm`, with its variants for data.

    fer-jax train --config=lenet --config.data.path=fer2013.csv --workdir=runs/lenet

The paper only names it. Assumptions: the classic layers with ReLU, trained as `gap_svm` is.
"""

from fer_jax.config import load_config


def get_config(variants=""):
    config = load_config(f"gap_svm:{variants}")
    config.model.name = "lenet"
    config.head.name = "softmax"
    return config
