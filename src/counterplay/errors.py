"""The failures that reach a user as one message, with no traceback."""


class CounterplayError(Exception):
    """The work cannot go on, through no fault in the input. Exit status 1."""


class InputError(CounterplayError):
    """Bad input. The message names the file, the place and the cure. Exit status 2."""
