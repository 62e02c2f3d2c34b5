"""Trains from a checkout, as `fer-jax train` does:

python launch.py --config=configs/gap_svm.py --config.data.path=fer2013.csv --workdir=runs/gap
"""

import sys

from fer_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
