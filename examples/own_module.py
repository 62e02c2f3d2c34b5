"""Trains your own Flax module with your own loss, on every local device, by `fer_jax.train_step`."""

from functools import partial

import flax.linen as nn
import jax
import numpy as np
import optax
from jax.sharding import PartitionSpec as P

import fer_jax

fer_jax.setup()


class Perceptron(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.relu(nn.Dense(128)(x.reshape(len(x), -1)))
        return nn.Dense(7)(nn.Dropout(0.1, deterministic=not train)(x))


def focal_loss(logits, labels):
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return (1 - jax.numpy.exp(-loss)) * loss


data = fer_jax.load_dataset("synthetic")
train, validation = data["train"], data["validation"]
config = fer_jax.load_config("gap_svm")  # for its augmentation and optimiser
state = fer_jax.create_state(config, num_classes=7, steps_per_epoch=30, model=Perceptron(), loss=focal_loss)

mesh = jax.make_mesh((jax.device_count(),), ("batch",), (jax.sharding.AxisType.Auto,))
shared_step = partial(fer_jax.train_step, axis_name="batch")
step = jax.jit(jax.shard_map(shared_step, mesh=mesh, in_specs=(P(), P("batch")), out_specs=P()))

for rows in np.random.default_rng(0).integers(len(train), size=(600, 32 * mesh.size)):
    state, metrics = jax.block_until_ready(step(state, {"image": train.images[rows], "label": train.labels[rows]}))

metrics = jax.jit(fer_jax.eval_step)(state, {"image": validation.images, "label": validation.labels})
print(f"accuracy on synthetic faces: {metrics['accuracy']:.1%}")
