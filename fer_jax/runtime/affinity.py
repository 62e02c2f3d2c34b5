"""The CPUs that this process may run on, found without the imports that would slow `predict`'s start."""

import os


def allowed_cpus() -> int:
    """Fewer than the machine has under `taskset`, SLURM or a container's CPU set."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
