"""A child process must not outlive the process that started it, even when that one is killed."""

import os
import signal
import threading
import time

_POLL_S = 0.5


def exit_with_parent(parent_pid: int) -> None:
    def watch() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_POLL_S)
        leads_group = os.getpgrp() == os.getpid()
        os.kill(0 if leads_group else os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
