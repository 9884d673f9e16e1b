"""How epipore's processes start and end."""

import atexit
import ctypes
import gc
import os
import signal
import threading
import time

_POLL_S = 0.5
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # of mallopt(3)


def start_child(parent_pid: int) -> None:
    exit_with_parent(parent_pid)
    tune_memory()


def tune_memory() -> None:
    # Searching numba's and polars's objects for cycles, at import and at exit, costs half a second.
    gc.set_threshold(50_000, 20, 100)
    atexit.register(gc.freeze)
    # By default glibc hands each batch's arrays back to the system, and the next batch faults them in again.
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    libc.mallopt(_M_TRIM_THRESHOLD, 128 << 20)


def exit_with_parent(parent_pid: int) -> None:
    """A child must not outlive the process that started it, even when that one is killed."""

    def watch() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_POLL_S)
        leads_group = os.getpgrp() == os.getpid()
        os.kill(0 if leads_group else os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
