import os
import tempfile

import jax
from hypothesis import settings

# Tests never touch the user's cache.
CACHE = tempfile.TemporaryDirectory(prefix="fer-jax-tests-")
os.environ["FER_JAX_CACHE"] = CACHE.name

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

# Two devices on any machine, so that every test of training covers the exchange between them.
jax.config.update("jax_num_cpu_devices", 2)
