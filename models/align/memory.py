"""Take turns where a host's memory cannot hold a copy of the index for every process."""

import errno
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

_USABLE_SHARE = 0.6
_POLL_S = 0.5


@contextmanager
def room_for(index_bytes: int) -> Iterator[None]:
    """A seat is an abstract socket name: one per host, and freed by the system however its holder ends."""
    seats = max(int(_USABLE_SHARE * psutil.virtual_memory().total / index_bytes), 1)
    with socket.socket(socket.AF_UNIX) as holder:
        while not any(_take(holder, seat) for seat in range(seats)):
            time.sleep(_POLL_S)
        yield


def _take(holder: socket.socket, seat: int) -> bool:
    try:
        holder.bind(f"\0epipore-index-{seat}")
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    return True
