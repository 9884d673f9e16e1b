"""The `epipore` command. Each command imports what it needs, so that --help answers at once."""

import argparse
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from epipore.errors import CommandError

if TYPE_CHECKING:
    from models.analysis import Kind


def main() -> None:
    """Exits with 1 for bad input or a failed analysis, and with 2 for misuse."""
    from models.errors import InputError

    arguments = _parser().parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # unwinds, so scratch files go
    try:
        arguments.command(arguments)
    except (CommandError, InputError, OSError) as error:
        sys.exit(f"epipore: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="epipore", description="RNA editing, modification and turnover analysis."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    run = commands.add_parser("run", help="run one analysis here, with no server")
    run.set_defaults(command=_run)
    run.add_argument("kind", metavar="KIND", help="the analysis; `epipore run KIND --help` lists its flags")
    run.add_argument("flags", nargs=argparse.REMAINDER, metavar="...")
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be a whole number above 0")
    return int(text)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _kind_parser(command: str, name: str) -> tuple[argparse.ArgumentParser, "Kind"]:
    from epipore.flags import add_kind_flags
    from models.catalog import DECLARATIONS, load_kind

    parser = argparse.ArgumentParser(
        prog=f"epipore {command} {name}", allow_abbrev=False, usage="%(prog)s FLAGS"
    )
    if name not in DECLARATIONS:
        parser.error(f"no such kind; choose from {', '.join(DECLARATIONS)}")
    kind = load_kind(name)
    parser.description = kind.help
    add_kind_flags(parser, kind)
    return parser, kind


def _run(arguments: argparse.Namespace) -> None:
    from epipore.flags import given_parameters, given_paths
    from epipore.local import run_locally
    from models.formats.detect import InputFile
    from models.request import build_request
    from models.steps import SINGLE_THREADED

    os.environ.update(SINGLE_THREADED)
    parser, kind = _kind_parser("run", arguments.kind)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="where the results go")
    parser.add_argument(
        "--threads", type=_positive, default=_usable_cores(), metavar="N", help="default: all cores"
    )
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    flags = parser.parse_args(arguments.flags)
    paths, params = given_paths(parser, kind, flags), given_parameters(parser, kind, flags)
    inputs = {role: [InputFile.from_path(path) for path in given] for role, given in paths.items()}
    request = build_request(
        kind, inputs, params, lambda cell: InputFile.from_path(paths["samples"][0].parent / cell)
    )
    run_locally(request, flags.out, flags.threads, flags.device)
    print(f"Results are in {flags.out}", file=sys.stderr)
