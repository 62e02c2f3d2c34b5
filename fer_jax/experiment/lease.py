"""Keeps a second launch out of a folder, for as long as the first one lives."""

import _thread
import logging
import re
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import filelock

from fer_jax.errors import InputError
from fer_jax.runtime import files

logger = logging.getLogger(__name__)

LOCK = ".lock"
RENEWAL_SECONDS = 10.0


def other_files(folder: Path) -> list[str]:
    """The names that keep a folder from counting as empty.

    A launch that was killed before it had recorded what it is leaves the lock, and perhaps a draft of that record.
    """
    litter = LOCK, ".DS_Store", "Thumbs.db", "desktop.ini"
    names = (entry.name for entry in folder.iterdir() if entry.name not in litter)
    return sorted(name for name in names if not re.fullmatch(r"\.\d+\.(config|evaluation)\.json", name))


def create_and_hold(folder: Path) -> AbstractContextManager[object]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return hold(folder)
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}") from None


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
    lease, done, me = folder / LOCK, threading.Event(), uuid.uuid4().hex

    def holder() -> str:
        return lease.read_text() if lease.exists() else ""

    def renew() -> None:
        lease.write_text(f"{me} {time.time()}")

    def keep() -> None:
        while not done.wait(RENEWAL_SECONDS):
            with suppress(Exception):  # the bucket's client has errors of its own, and the next renewal may get through
                if (found := holder()) and not found.startswith(me):
                    logger.error("Another launch has taken over %s, so this one stops", folder)
                    return _thread.interrupt_main()
                renew()

    if before := holder():
        time.sleep(3 * RENEWAL_SECONDS)
        if holder() not in (before, ""):
            raise _in_use(folder)
    renew()
    time.sleep(RENEWAL_SECONDS / 5)  # of two that start together, the later writer wins
    if not holder().startswith(me):
        raise _in_use(folder)
    (thread := threading.Thread(target=keep, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        if holder().startswith(me):
            lease.unlink()


def _in_use(folder: Path) -> InputError:
    return InputError(f"{folder} is in use by another launch")
