"""Scores the bundled model on FER+ faces pasted into larger pictures, beside the same faces given as crops.

    python benchmarks/framing.py fer2013.csv fer2013new.csv --split test

It also says how the boxes lie against the true crops.
"""

import argparse

import numpy as np
from scenes import backdrop, pasted

import fer_jax

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data")
parser.add_argument("votes")
parser.add_argument("--split", default="validation")
parser.add_argument("--limit", type=int)
options = parser.parse_args()

data = fer_jax.load_dataset(options.data, votes=options.votes, limit=options.limit)
faces, rng = data[options.split], np.random.default_rng(0)
labels, backdrops = np.array(data.classes)[faces.labels], [backdrop((256, 192), rng) for _ in range(50)]
places = [(rng.integers(256 - side), rng.integers(192 - side), side) for side in rng.integers(60, 160, len(faces))]
pictures = [pasted(backdrops[row % 50], faces.images[row], *place) for row, place in enumerate(places)]

found, offsets, strays = {}, [], 0
for record in filter(lambda record: record["box"], fer_jax.predict(pictures)):
    row = int(record["source"])
    (left, top, width, height), (x, y, side) = record["box"], places[row]
    offset = (left + width / 2 - x) / side - 0.5, (top + height / 2 - y) / side - 0.5, width / side
    if max(map(abs, offset[:2])) < 0.25 and offset[2] > 0.5:
        found[row] = record["label"]
        offsets.append(offset)
    else:
        strays += 1
rows = list(found)
as_crops = [record["label"] for record in fer_jax.predict(faces.images[rows])]
print(f"Found {len(rows):,} of {len(faces):,} faces, and {strays} boxes elsewhere")
in_pictures, in_crops = (np.mean(labels[rows] == predicted) for predicted in (list(found.values()), as_crops))
print(f"Accuracy on those: {in_pictures:.2%} pasted, {in_crops:.2%} as crops")
print("Median box against the crop: {:+.3f} right, {:+.3f} down, {:.3f} × its side".format(*np.median(offsets, 0)))
