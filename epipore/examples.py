"""`epipore example`: a kind's simulated inputs as files, for the tutorials and for trying a command."""

import csv
import shlex
from pathlib import Path
from pkgutil import resolve_name

from epipore.errors import EpiporeError
from epipore.flags import flag
from models.catalog import load_kind
from models.simulate.example import Example


def write_example(kind: str, out: Path) -> str:
    """Returns the command that analyses the files."""
    out.mkdir(parents=True, exist_ok=True)
    if any(out.iterdir()):
        raise EpiporeError(f"{out} already holds files, which could be overwritten; choose a new folder.")
    try:
        example: Example = resolve_name(load_kind(kind).example)(out)
    except ModuleNotFoundError as error:
        raise EpiporeError(f"{kind} needs the optional package {error.name}; install it first.") from None
    with (out / "truth.tsv").open("w", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, list(example.truth[0]), delimiter="\t", lineterminator="\n")
        writer.writeheader()
        writer.writerows(example.truth)
    words = ["epipore", "run", kind]
    for role, source in example.inputs.items():
        words += [flag(role), str(source if isinstance(source, Path) else Path(source.kind, source.name))]
    for name, value in example.params.items():
        words += [flag(name), *map(str, value if isinstance(value, list) else [value])]
    return shlex.join([*words, "--out", kind])
