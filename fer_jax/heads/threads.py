"""Many small jobs on every core."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from joblib import cpu_count
from threadpoolctl import threadpool_limits

MAX_THREADS = 16  # each holds its own working memory


def map_threads[Job, Result](work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """Runs `work`, which should release the GIL, with a core to each job instead of BLAS's own threads."""
    threads = min(cpu_count(), len(jobs), MAX_THREADS)
    if threads <= 1:
        return [work(job) for job in jobs]
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, jobs))
