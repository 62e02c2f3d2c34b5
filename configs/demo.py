"""`gap_svm`, shortened to under a minute, on the built-in synthetic faces.

    fer-jax train --config=demo
    fer-jax train --config=demo --config.data.path=fer2013.csv

It shows that everything works. Its scores say nothing about real faces.
"""

from fer_jax.config import load_config


def get_config(variants=""):
    config = load_config(f"gap_svm:{variants}")
    config.data.path = "synthetic"
    config.data.limit = 6000
    config.train.epochs = 12
    return config
