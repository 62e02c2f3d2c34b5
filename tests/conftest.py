import os
import tempfile

from hypothesis import settings

# Tests never touch the user's cache.
CACHE = tempfile.TemporaryDirectory(prefix="fer-jax-tests-")
os.environ["FER_JAX_CACHE"] = CACHE.name

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
