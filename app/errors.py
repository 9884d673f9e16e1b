"""Refusals that the service explains to its caller."""

from http import HTTPStatus


class Refusal(Exception):
    """The message names the cause and the remedy."""

    status = HTTPStatus.UNPROCESSABLE_ENTITY


class Unauthorized(Refusal):
    status = HTTPStatus.UNAUTHORIZED


class Forbidden(Refusal):
    status = HTTPStatus.FORBIDDEN


class NotFound(Refusal):
    status = HTTPStatus.NOT_FOUND


class Conflict(Refusal):
    status = HTTPStatus.CONFLICT


class TooLarge(Refusal):
    status = HTTPStatus.REQUEST_ENTITY_TOO_LARGE


class SetupError(Exception):
    """The service cannot start as it is configured."""
