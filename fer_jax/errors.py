"""The failures that the command reports as a message instead of a traceback."""


class InputError(ValueError):
    """Bad input. The message names the file, the row or field, and the cause."""


class DivergedError(RuntimeError):
    """The training loss stopped being finite."""


class UnreadableError(RuntimeError):
    """Some of a command's inputs could not be read, and the others are done."""
