"""The `epipore` command. Each command imports what it needs, so that --help answers at once."""

import argparse
import os
import signal
import sys
from pathlib import Path

from epipore.errors import EpiporeError
from models.catalog import DECLARATIONS
from models.errors import InputError
from models.process import exit_with_parent, tune_memory

# Work is spread over processes, and results must not depend on a library's thread count.
_THREAD_COUNTS = ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "NUMBA_NUM", "POLARS_MAX")
# No child may import a models.py or app.py from the user's folder.
_ENVIRONMENT = {"PYTHONSAFEPATH": "1", **{f"{library}_THREADS": "1" for library in _THREAD_COUNTS}}


def main() -> None:
    """Exits with 1 for bad input or a failed analysis, and with 2 for misuse."""
    arguments = _parser().parse_args()
    os.environ.update(_ENVIRONMENT)
    tune_memory()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # unwinds, so scratch files go
    try:
        if arguments.parent:
            exit_with_parent(arguments.parent)
        arguments.command(arguments)
    except (EpiporeError, InputError, OSError) as error:
        sys.exit(f"epipore: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="epipore", description="RNA editing, modification and turnover analysis."
    )
    parser.add_argument("--parent", type=int, help=argparse.SUPPRESS)  # the process to end with
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    for name, command, help in (
        ("run", _run, "run one analysis here, with no server"),
        ("submit", _submit, "upload files to a server and run an analysis there"),
    ):
        analysis = commands.add_parser(name, help=help, description=help)
        analysis.set_defaults(command=command)
        analysis.add_argument("kind", choices=DECLARATIONS, metavar="KIND", help=", ".join(DECLARATIONS))
        analysis.add_argument("flags", nargs=argparse.REMAINDER, metavar="...", help="see KIND --help")

    serve = commands.add_parser("serve", help="migrate, then run the API and a worker")
    serve.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    serve.add_argument("--port", type=int, default=8000, help="0 takes a free one; default: %(default)s")
    serve.add_argument("--no-worker", action="store_true", help="leave the worker out")
    worker = commands.add_parser("worker", help="run a worker for a server")
    worker.add_argument("--queue", choices=["cpu", "gpu"], default="cpu")
    worker.add_argument("--check", action="store_true", help="only test that a worker is alive on this host")
    token = commands.add_parser("token", help="replace the administrator's token")
    backup = commands.add_parser("backup", help="copy the database and files, also while the server runs")
    backup.add_argument("folder", type=Path, help="new, or an earlier backup to bring up to date")
    restore = commands.add_parser("restore", help="fill a new data folder and database from a backup")
    restore.add_argument("folder", type=Path, help="the backup")
    for each, command in (
        (serve, _serve),
        (worker, _work),
        (token, _replace_token),
        (backup, _back_up),
        (restore, _restore),
    ):
        each.set_defaults(command=command)
        each.add_argument(
            "--data-dir", type=Path, metavar="DIR", help="default: $EPIPORE_DATA_DIR or epipore-data"
        )
    for each in (serve, worker):
        each.add_argument(
            "--concurrency", type=_positive, metavar="N", help="steps at a time; default: one per core"
        )

    rnakinet = commands.add_parser(
        "import-rnakinet", help="turn RNAkinet's 5EU weights into a model for `label`"
    )
    rnakinet.set_defaults(command=_import_rnakinet)
    rnakinet.add_argument("--chemistry", choices=["RNA002", "RNA004"], required=True)
    rnakinet.add_argument(
        "--checkpoint", type=Path, metavar="FILE", help="default: the installed rnakinet package's"
    )
    rnakinet.add_argument("--out", type=Path, required=True, metavar="FILE")

    example = commands.add_parser("example", help="write a kind's simulated inputs and their truth")
    example.set_defaults(command=_write_example)
    example.add_argument("kind", choices=DECLARATIONS, metavar="KIND", help=", ".join(DECLARATIONS))
    example.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")

    demo = commands.add_parser("demo", help="serve, and send simulated examples through the API")
    demo.set_defaults(command=_demo)
    demo.add_argument("--data-dir", type=Path, metavar="DIR", help="default: a temporary folder")
    demo.add_argument("--port", type=int, default=0, help="default: a free one")
    demo.add_argument("--exit", action="store_true", help="stop afterwards, with status 0 if all succeeded")
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be a whole number above 0")
    return int(text)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _run(arguments: argparse.Namespace) -> None:
    from epipore.flags import KindParser
    from epipore.local import run_locally

    parser = KindParser("run", arguments.kind)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="where the results go")
    parser.add_argument(
        "--threads", type=_positive, default=_usable_cores(), metavar="N", help="default: all cores"
    )
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--table-format", choices=["tsv", "csv", "parquet"], default="tsv")
    flags = parser.parse_args(arguments.flags)
    run_locally(parser.request(flags), flags.out, flags.threads, flags.device, flags.table_format)
    print(f"Results are in {flags.out}", file=sys.stderr)


def _submit(arguments: argparse.Namespace) -> None:
    from epipore.client import Client
    from epipore.flags import KindParser
    from epipore.remote import submit_request

    parser = KindParser("submit", arguments.kind)
    parser.add_argument("--url", help="default: $EPIPORE_URL or http://127.0.0.1:8000")
    # A token given as an argument would show in every user's process list.
    parser.add_argument(
        "--token-file", type=Path, metavar="FILE", help="default: the token in $EPIPORE_TOKEN"
    )
    parser.add_argument("--project", help="an id or name; default: your own")
    parser.add_argument("--out", type=Path, metavar="DIR", help="wait, and download the results to here")
    flags = parser.parse_args(arguments.flags)
    if not (flags.token_file or os.environ.get("EPIPORE_TOKEN")):
        parser.error("set EPIPORE_TOKEN to your token, or give --token-file")
    token = flags.token_file and flags.token_file.read_text(errors="replace")
    with Client(flags.url, token, project=flags.project) as client:
        analysis = submit_request(client, parser.request(flags))
        print(analysis["id"], flush=True)
        if flags.out:
            client.download(analysis, flags.out)
            print(f"Results are in {flags.out}", file=sys.stderr)


def _serve(arguments: argparse.Namespace) -> None:
    from epipore.serving import serve

    slots = 0 if arguments.no_worker else arguments.concurrency or _usable_cores()
    serve(arguments.data_dir, arguments.host, arguments.port, slots)


def _work(arguments: argparse.Namespace) -> None:
    from epipore.serving import check_worker, work

    if arguments.check:
        check_worker(arguments.data_dir)
        return
    slots = arguments.concurrency or (1 if arguments.queue == "gpu" else _usable_cores())
    work(arguments.data_dir, arguments.queue, slots)


def _replace_token(arguments: argparse.Namespace) -> None:
    from epipore.serving import replace_token

    replace_token(arguments.data_dir)


def _import_rnakinet(arguments: argparse.Namespace) -> None:
    from models.labeling.rnakinet.weights import import_rnakinet

    import_rnakinet(arguments.checkpoint, arguments.chemistry, arguments.out)
    print(f"The model is in {arguments.out}", file=sys.stderr)


def _back_up(arguments: argparse.Namespace) -> None:
    from epipore.serving import back_up

    back_up(arguments.data_dir, arguments.folder)


def _restore(arguments: argparse.Namespace) -> None:
    from epipore.serving import restore

    restore(arguments.data_dir, arguments.folder)


def _write_example(arguments: argparse.Namespace) -> None:
    from epipore.examples import write_example

    command = write_example(arguments.kind, arguments.out)
    print(f"Simulated inputs and their truth.tsv are in {arguments.out}. To analyse them:", file=sys.stderr)
    print(command)


def _demo(arguments: argparse.Namespace) -> None:
    from epipore.demo import run_demo

    run_demo(arguments.data_dir, arguments.port, keep_serving=not arguments.exit)
