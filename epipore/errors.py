"""Failures that come with one sentence, which names the cause and the remedy."""


class EpiporeError(Exception):
    pass


class ServerError(EpiporeError):
    """A server refused a request, or reported a failed analysis. `status` is None if it gave no answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
