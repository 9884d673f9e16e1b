"""Failures that the command line reports as one sentence."""


class CommandError(Exception):
    """The message names the cause and the remedy."""


class ServerError(CommandError):
    """The server refused a request, did not answer, or reported a failed analysis."""
