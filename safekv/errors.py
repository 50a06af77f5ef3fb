"""The one kind of failure that the command line reports without a traceback."""


class UserError(Exception):
    """The message names the cause, and what to do about it."""
