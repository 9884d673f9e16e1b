"""Failures that the command line reports as one sentence."""


class CommandError(Exception):
    """The message names the cause and the remedy."""
