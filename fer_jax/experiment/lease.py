"""Keeps a second launch out of a folder, for as long as the first one lives."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import filelock

from fer_jax import files
from fer_jax.errors import InputError

LOCK = ".lock"
RENEWAL_SECONDS = 10.0


def hold(folder: Path) -> AbstractContextManager[object]:
    if files.in_bucket(folder):
        return _renewed(folder)
    try:
        return filelock.FileLock(folder / LOCK, blocking=False).acquire()
    except filelock.Timeout:
        raise _in_use(folder) from None


@contextmanager
def _renewed(folder: Path) -> Iterator[None]:
    """A bucket has no locks. The holder keeps rewriting a file, and one that has stopped changing is up for grabs."""
    lease, done = folder / LOCK, threading.Event()

    def holder() -> str | None:
        return lease.read_text() if lease.exists() else None

    def renew() -> str:
        lease.write_text(token := uuid.uuid4().hex)
        return token

    def stays(token: str | None, seconds: float) -> bool:
        time.sleep(seconds)
        return holder() in (token, None)

    def keep() -> None:
        while not done.wait(RENEWAL_SECONDS):
            with suppress(OSError):  # the next renewal may get through
                renew()

    if (token := holder()) and not stays(token, 3 * RENEWAL_SECONDS):
        raise _in_use(folder)
    if not stays(renew(), RENEWAL_SECONDS / 5):  # of two that start together, the later writer wins
        raise _in_use(folder)
    (thread := threading.Thread(target=keep, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        lease.unlink(missing_ok=True)


def _in_use(folder: Path) -> InputError:
    return InputError(f"{folder} is in use by another launch")
