"""The process that runs the science: `python -P -m workers.child PARENT_PID`.

It reads one step per line and answers with one line: `{"shards": ...}` or `{"error": ...}`.
"""

import errno
import json
import os
import sys
import traceback
from typing import Any, TextIO

from models.errors import InputError
from models.process import start_child
from models.steps import Step


def serve_steps() -> None:
    # Whatever a library prints must not land among the answers.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    for line in sys.stdin:
        print(json.dumps(_answer(Step(**json.loads(line)))), file=answers, flush=True)


def _answer(step: Step) -> dict[str, Any]:
    try:
        return {"shards": step.execute() or []}
    except Exception as error:
        return {"error": describe_failure(error)}


def describe_failure(error: Exception, log: TextIO | None = None) -> str:
    """A sentence for the user. A traceback goes to the log."""
    if isinstance(error, InputError):
        return str(error)
    traceback.print_exception(error, file=log or sys.stderr)
    if isinstance(error, MemoryError):
        return "The worker ran out of memory; give it more, or a lower --concurrency."
    # htslib, Arrow and polars report a full disk in words of their own.
    if any(os.strerror(number) in str(error) for number in (errno.ENOSPC, errno.EDQUOT)):
        return "The server's disk is full; ask its administrator to free space, then submit again."
    return f"epipore failed with an unexpected {type(error).__name__}; the analysis's log has the details."


if __name__ == "__main__":
    start_child(int(sys.argv[1]))
    serve_steps()
