"""Refusals that the service explains to its caller."""

from http import HTTPStatus


class Refusal(Exception):
    """The message names the cause and the remedy."""

    status: int = HTTPStatus.UNPROCESSABLE_ENTITY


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


class Unavailable(Refusal):
    status = HTTPStatus.SERVICE_UNAVAILABLE


class TooMany(Refusal):
    status = HTTPStatus.TOO_MANY_REQUESTS


class Locked(Refusal):
    status = HTTPStatus.LOCKED


class UnsupportedVersion(Refusal):
    status = HTTPStatus.PRECONDITION_FAILED


class UnsupportedMediaType(Refusal):
    status = HTTPStatus.UNSUPPORTED_MEDIA_TYPE


class Malformed(Refusal):
    status = HTTPStatus.BAD_REQUEST


class ChecksumMismatch(Refusal):
    status = 460  # tus's own


class SetupError(Exception):
    """The service cannot start as it is configured."""
