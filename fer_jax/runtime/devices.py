"""How work is spread over the local devices."""

from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import joblib
import numpy as np
import psutil
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from fer_jax.runtime import compiling

AXIS = "batch"
_LARGE_BATCH = 32  # images a device: with fewer, a large network spends its time reading its weights
_BUSY = 3 / 4  # with no more of the cores at work than this, it is better that more devices take turns on them


def divisors(number: int) -> list[int]:
    return [n for n in range(1, number + 1) if number % n == 0]


def largest_divisor(number: int, limit: int) -> int:
    """The largest that is at most `limit`, or else one."""
    return max((n for n in range(1, limit + 1) if number % n == 0), default=1)


def cores() -> int:
    """The physical cores, or fewer if the process's affinity or its container's quota says so."""
    usable = joblib.cpu_count()  # its `only_physical_cores` has no effect under either limit
    return min(usable, psutil.cpu_count(logical=False) or usable)


def cpu_devices(cores: int) -> int:
    """How many to make: one a core or, since batches tend to divide by two, the next power of two."""
    below = 2 ** (cores.bit_length() - 1)
    return 2 * below if below <= _BUSY * cores else cores


def at_once() -> int:
    """How many of the local devices can compute at the same time."""
    count = jax.local_device_count()
    as_set_up = on_cpu() and jax.process_count() == 1 and count == cpu_devices(cores())  # hosts must all choose alike
    return cores() if as_set_up else count


def mesh(parts: int | None = None) -> Mesh:
    """Local devices that divide `parts` evenly and keep the most cores busy, or one for each core."""
    devices, room = jax.local_devices(), at_once()
    count = largest_divisor(parts or room, room)
    if count <= _BUSY * room:
        count = next((n for n in divisors(parts or room) if room < n <= len(devices)), count)
    return Mesh(np.array(devices[:count]), (AXIS,), axis_types=(AxisType.Auto,))


def compiler_options(mesh: Mesh) -> dict[str, Any]:
    """Where each core has a device, XLA's splitting of an operation among threads only makes them wait."""
    full = on_cpu() and len(mesh.local_devices) >= cores()
    return {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"} if full else {}


def varying_axes(array: jax.Array) -> frozenset[Hashable]:
    """The axes of a surrounding `shard_map` along which `array` is known to differ between devices."""
    return jax.typeof(array).manual_axis_type.varying


def vary(tree: Any, *axes: Hashable) -> Any:
    """Marks arrays as each device's own, so that `shard_map` does not sum their gradients by itself."""

    def mark(array: jax.Array) -> jax.Array:
        missing = tuple(set(axes) - varying_axes(array))
        return jax.lax.pcast(array, missing, to="varying") if missing else array

    return jax.tree.map(mark, tree)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def describe(count: int | None = None) -> str:
    """That many devices, or all the local ones."""
    return f"{count or jax.local_device_count()} × {jax.local_devices()[0].device_kind}"


def batched(
    function: Callable[[Any, jax.Array], Any], pixels: int, one_size: bool = False
) -> Callable[[Any, np.ndarray], Any]:
    """Turns `function(constants, batch)` into one that takes any number of images, of about `pixels` each.

    Batches are spread over the devices. The last is padded, and none is dropped. Unless `one_size`, a few images
    go in smaller batches, which are compiled too.
    """
    devices = mesh()
    least = devices.size * max(1, (2**15 if on_cpu() else 2**20) // pixels)
    most = max(least, devices.size * min(_LARGE_BATCH, 2**19 // pixels))
    shared = jax.shard_map(function, mesh=devices, in_specs=(P(), P(AXIS)), out_specs=P(AXIS), check_vma=False)
    spread = jax.jit(shared, compiler_options=compiler_options(devices))
    # One batch is prepared while another runs. Without `setup` there is one CPU device, and threads fill the cores.
    threads = max(2, joblib.cpu_count() // devices.size if on_cpu() else 0)

    def over_all(constants: Any, images: np.ndarray) -> Any:
        constants = jax.device_put(constants, NamedSharding(devices, P()))
        size = most if one_size or len(images) >= most else least

        def padded(start: int) -> np.ndarray:
            batch = np.asarray(images[start : start + size])
            return np.pad(batch, [(0, size - len(batch))] + [(0, 0)] * (batch.ndim - 1))

        def one(start: int) -> Any:
            return jax.device_get(spread(constants, padded(start)))

        compiling.lower(spread, constants, padded(0))
        first = one(0)  # alone, since it compiles
        with ThreadPoolExecutor(threads) as pool:
            rest = pool.map(one, range(size, len(images), size))
            return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(images)], first, *rest)

    return over_all
