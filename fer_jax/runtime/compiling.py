"""A sooner first step: while Python traces a function, another thread turns its kernels into machine code."""

import contextlib
import contextvars
import gc
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

UNOPTIMISED = {"xla_backend_optimization_level": 0}  # XLA's options for a small program that runs once
helper = ThreadPoolExecutor(1, "fer-jax-compiler")  # more would only queue up for llvmlite's one lock

_awaited = contextvars.ContextVar[list[Future[Any]] | None]("awaited", default=None)
_SWITCH_SECONDS = 1e-4  # the helper makes many short calls, and after each it waits this long for the interpreter


def require(job: Future[Any]) -> None:
    """Waits for a job that traced code depends on: now or, inside `lower`, when that ends."""
    if (awaited := _awaited.get()) is None:
        job.result()
    else:
        awaited.append(job)


def lower(jitted: Any, *arguments: Any) -> Any:
    """`jitted.lower(*arguments)`. JAX remembers it, so a call with such arguments goes straight on to compile."""
    jobs: list[Future[Any]] = []
    token, interval = _awaited.set(jobs), sys.getswitchinterval()
    sys.setswitchinterval(min(interval, _SWITCH_SECONDS))
    try:
        with no_garbage_collection():
            return jitted.lower(*arguments)
    finally:
        _awaited.reset(token)
        if interval > 2 * _SWITCH_SECONDS:  # or another thread has shortened it, and will put it back
            sys.setswitchinterval(interval)
        for job in jobs:
            job.result()


def in_background(lowered: Any, options: dict[str, Any] | None = None) -> Future[Any]:
    """`lowered.compile(options)`, in a thread of its own."""
    return ThreadPoolExecutor(1).submit(lowered.compile, options)


@contextlib.contextmanager
def no_garbage_collection() -> Iterator[None]:
    """Tracing makes millions of small objects, and Python would spend a third of the time in looking through them."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
