"""Users' files are opened in a forked process, so that a damaged or huge one cannot take the API down."""

import multiprocessing
import multiprocessing.forkserver
import resource
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from models.catalog import DECLARATIONS, all_kinds
from models.errors import InputError
from models.formats.detect import InputFile

T = TypeVar("T")
FindFile = Callable[[str], InputFile]

MAX_CHECK_S = 120
MAX_CHECK_BYTES = 8 << 30
_context = multiprocessing.get_context("forkserver")
_slots = threading.Semaphore(4)


def start_checker() -> None:
    """Imports the checks once, so that each later fork takes milliseconds."""
    functions = [*DECLARATIONS.values(), *(kind.check for kind in all_kinds())]
    _context.set_forkserver_preload([__name__, *(name.partition(":")[0] for name in functions)])
    multiprocessing.forkserver.ensure_running()


def isolated(function: Callable[[FindFile], T], find_file: FindFile) -> T:
    """`function(find_file)`, where the look-ups still happen in this process."""
    ours, theirs = _context.Pipe()
    process = _context.Process(target=_serve, args=(function, theirs), daemon=True)
    with _slots, ours:
        with theirs:
            process.start()
        deadline = time.monotonic() + MAX_CHECK_S
        try:
            while ours.poll(max(deadline - time.monotonic(), 0)):
                topic, value = ours.recv()
                if topic == "refusal":
                    raise InputError(value)
                if topic == "answer":
                    answer: T = value
                    return answer
                ours.send(_caught(find_file, value))
        except EOFError:
            pass
        finally:
            process.kill()
            process.join()
    raise InputError(
        "The inputs could not be read, as one is damaged or far too large for its role; check each."
    )


def _caught(function: Callable[[Any], Any], argument: Any) -> tuple[str, Any]:
    try:
        return "answer", function(argument)
    except InputError as error:
        return "refusal", str(error)


def _serve(function: Callable[[FindFile], Any], parent: Connection) -> None:
    def find_file(cell: str) -> InputFile:
        parent.send(("find", cell))
        topic, value = parent.recv()
        if topic == "refusal":
            raise InputError(value)
        file: InputFile = value
        return file

    _, most = resource.getrlimit(resource.RLIMIT_DATA)
    if most == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_CHECK_BYTES, most))
    parent.send(_caught(function, find_file))
