import signal

import pytest

from fer_jax import DivergedError
from fer_jax.training import interrupts


@pytest.fixture(autouse=True)
def as_in_the_command():
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    yield
    signal.signal(signal.SIGTERM, before)


def diverge():
    raise DivergedError


@pytest.mark.parametrize(
    ("then", "raised"),
    [
        (interrupts.check, interrupts.Agreed),
        (lambda: signal.raise_signal(signal.SIGTERM), interrupts.Forced),
        (lambda: None, KeyboardInterrupt),
        (diverge, KeyboardInterrupt),
    ],
)
def test_a_signal_waits_but_is_never_lost(then, raised):
    went_on = False
    with pytest.raises(KeyboardInterrupt) as caught, interrupts.deferred():
        signal.raise_signal(signal.SIGTERM)
        went_on = True
        then()
    assert went_on and caught.type is raised
    with interrupts.deferred():
        interrupts.check()  # nothing is left pending
