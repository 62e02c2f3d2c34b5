"""Makes a finished run the package's bundled model, with its kernels rounded as bfloat16 would, and compressed.

python tools/bundle.py runs/fast-ferplus
python tools/bundle.py bundled fer2013.csv

The second keeps the weights and makes their graph anew. Given the data, it also fingerprints the training images anew.
"""

import dataclasses
import gzip
import sys

import jax
import jax.numpy as jnp
import numpy as np

import fer_jax
from fer_jax.data import read
from fer_jax.data.seen import Seen
from fer_jax.models.stored import StoredNetwork
from fer_jax.runtime.manifest import block_stem, model_folder

folder, model, network = model_folder(None), fer_jax.load(sys.argv[1]), StoredNetwork.of_run(sys.argv[1])
if len(sys.argv) > 2:
    samples = read(sys.argv[2]).samples
    network = dataclasses.replace(network, seen=Seen.of(samples, np.flatnonzero(model.has_seen(samples.hashes))))
dataclasses.replace(model, head=None, faces="auto").save(folder)
# The kernels are stored as float16, whose last three bits this leaves zero for gzip to save.
rounded = jax.tree.map(lambda x: x.astype(jnp.bfloat16).astype(x.dtype) if x.ndim == 4 else x, network.variables)
dataclasses.replace(network, variables=rounded, graph=None).save(block_stem(folder, 0), np.float16)
weights = folder / "block0.safetensors"
weights.with_suffix(".safetensors.gz").write_bytes(gzip.compress(weights.read_bytes(), mtime=0))
weights.unlink()
print(f"{sum(file.stat().st_size for file in folder.iterdir()):,} bytes")
