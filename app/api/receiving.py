"""A request's body, streamed to disk in constant memory."""

from collections.abc import Callable, Sequence

from fastapi import Request
from pydantic import TypeAdapter, ValidationError
from starlette.concurrency import run_in_threadpool

from app.api.common import Name
from app.errors import Refusal

_WRITE_BYTES = 4 << 20
_NAME: TypeAdapter[str] = TypeAdapter(Name)


async def receive_body(request: Request, write: Callable[[Sequence[bytes]], None]) -> None:
    """What has arrived is written even if the connection then breaks."""
    pending: list[bytes] = []
    pending_bytes = 0
    try:
        async for chunk in request.stream():
            pending.append(chunk)
            pending_bytes += len(chunk)
            if pending_bytes >= _WRITE_BYTES:
                full, pending, pending_bytes = pending, [], 0
                await run_in_threadpool(write, full)
    finally:
        await run_in_threadpool(write, pending)


def checked_name(text: str | None) -> str:
    try:
        return _NAME.validate_python(text)
    except ValidationError:
        raise Refusal("A name has 1 to 255 characters and no control character; give another.") from None
