"""`epipore demo`: each kind's simulated example goes through a real server and is shown beside its truth."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from epipore.client import Client, Json
from epipore.errors import EpiporeError, ServerError
from epipore.remote import submit_request
from models.analysis import SAMPLE_SHEET, Kind
from models.catalog import all_kinds
from models.formats.detect import InputFile
from models.request import build_request
from models.simulate.example import Example, Output


def run_demo(data_dir: Path | None, port: int, keep_serving: bool) -> None:
    with tempfile.TemporaryDirectory(prefix="epipore-demo-") as scratch:
        is_temporary = data_dir is None
        data_dir = (data_dir or Path(scratch, "data")).absolute()
        with _server(data_dir, port, is_temporary) as (server, url):
            token_file = data_dir / "admin-token"
            with Client(url, token_file.read_text().strip()) as client:
                route = _run_examples(client, Path(scratch))
            print("\nTry this next:" if keep_serving else "\nWithout --exit, the server would stay up for:")
            header = f"Authorization: Bearer $(cat {shlex.quote(str(token_file))})"
            print(f'  curl -H "{header}" "{url}/api/v1{route}"')
            if keep_serving:
                print(
                    f"\nOr open {url} and sign in with the token in that file. Ctrl-C stops the server.",
                    flush=True,
                )
                while server.poll() is None:  # polars's signal handler would resume a wait after Ctrl-C
                    time.sleep(0.5)


@contextmanager
def _server(data_dir: Path, port: int, is_temporary: bool) -> Iterator[tuple[subprocess.Popen[str], str]]:
    command = [sys.executable, "-P", "-m", "epipore", f"--parent={os.getpid()}", "serve"]
    command += [f"--data-dir={data_dir}", f"--port={port}"]
    environment = {"EPIPORE_LOG_LEVEL": "warning", **os.environ}
    if is_temporary:
        # A lab's database must not learn of files that are about to vanish.
        environment |= {"EPIPORE_DATABASE_URL": "", "EPIPORE_BROKER_URL": ""}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=environment, start_new_session=True
    ) as server:
        try:
            assert server.stdout
            announcement = server.stdout.readline()
            if not announcement:
                raise EpiporeError("The server did not start.")
            print(announcement, end="", flush=True)
            yield server, announcement.split()[-1]
        finally:
            server.terminate()


def _run_examples(client: Client, scratch: Path) -> str:
    """Returns a route to try. An example is submitted as soon as those that it builds on have ended."""
    print(
        "All data below is simulated. The first run also compiles code, which later runs reuse.", flush=True
    )
    submitted: dict[str, Json] = {}
    unshown: deque[tuple[str, Example]] = deque()
    for kind in all_kinds():
        folder = scratch / kind.name
        folder.mkdir()
        try:
            example = resolve_name(kind.example)(folder)
        except ModuleNotFoundError as error:
            print(f"\n{kind.name} is left out: it needs the optional package {error.name}.")
            continue
        submitted[kind.name] = _submit(client, kind, example, folder, submitted)
        unshown.append((kind.name, example))
        while unshown and client.request("GET", f"/analyses/{submitted[unshown[0][0]]['id']}")["finished_at"]:
            _show(client, *unshown.popleft(), submitted)
    for name, example in unshown:
        _show(client, name, example, submitted)
    return f"/analyses/{submitted['editing']['id']}/tables/sites?called=true"


def _show(client: Client, kind: str, example: Example, submitted: Mapping[str, Json]) -> None:
    try:
        analysis = client.wait(submitted[kind])
    except ServerError as error:
        # The log would go with the demo's temporary folder.
        log = client.log(submitted[kind])
        raise EpiporeError(f"The example of {kind} failed: {error}\n{log}") from None
    print(
        f"\n{kind}: {example.table}, beside the truth\n{_compare(client, analysis['id'], example)}",
        flush=True,
    )


def _submit(
    client: Client, kind: Kind, example: Example, folder: Path, submitted: Mapping[str, Json]
) -> Json:
    paths = {
        role: [InputFile.from_path(path)] for role, path in example.inputs.items() if isinstance(path, Path)
    }
    if kind.sample_roles and SAMPLE_SHEET.name in paths:
        params = kind.parameters.model_validate(example.params)
        request = build_request(kind, paths, params, lambda cell: InputFile.from_path(folder / cell))
        return submit_request(client, request)
    inputs = {role: _file_id(client, source, submitted) for role, source in example.inputs.items()}
    return client.submit(kind.name, inputs, example.params)


def _file_id(client: Client, source: Path | Output, submitted: Mapping[str, Json]) -> str:
    if isinstance(source, Path):
        return str(client.upload(source)["id"])
    analysis = client.wait(submitted[source.kind]["id"])
    return str({**analysis["tables"], **analysis["files"]}[source.name]["id"])


def _compare(client: Client, analysis_id: str, example: Example) -> str:
    lines = [[*example.truth[0], *example.shown]]
    for truth in example.truth:
        keys = {key: truth[key] for key in example.keys}
        page = client.request(
            "GET", f"/analyses/{analysis_id}/tables/{example.table}", params={**keys, "limit": 1}
        )
        row: Json = next(iter(page["rows"]), {})
        lines.append([*map(_cell, truth.values()), *(_cell(row.get(column)) for column in example.shown)])
    return _aligned(lines)


def _cell(value: Any) -> str:
    return "-" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def _aligned(lines: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  " + "  ".join(map(str.rjust, line, widths)) for line in lines)
