"""The one kind of failure that a user can act on."""


class InputError(Exception):
    """The input cannot be analysed. The message names the cause and the remedy, in one sentence."""
