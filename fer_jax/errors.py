"""The failures that the command reports as a message instead of a traceback."""


class InputError(ValueError):
    """Bad input. The message names the file, the row or field, and the cause."""


class DivergedError(RuntimeError):
    """The training loss stopped being finite."""
