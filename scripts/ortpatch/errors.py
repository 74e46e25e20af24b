"""Failures that the user can act on. The command line prints their message, with no traceback."""


class OrtpatchError(Exception):
    exit_status = 3


class InputError(OrtpatchError):
    """Bad arguments, or a bad file of the user's."""

    exit_status = 2


class BuildError(OrtpatchError):
    """The build or the environment failed."""

    exit_status = 3


class WriteError(BuildError, OSError):
    """A file could not be written. The message names it as the user did."""
