"""`epipore submit`: upload a request's files, submit it, and download the result."""

import csv
import json
import sys
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from epipore.client import Client, Json
from epipore.progress import progress_bar
from models.analysis import SAMPLE_SHEET, Parameters
from models.formats.detect import InputFile
from models.request import Request
from models.samples import Sample


def submit_request(client: Client, request: Request[Parameters], project: str | None) -> Json:
    """Samples always travel as a sheet, whose cells then hold file ids in place of paths."""
    with tempfile.TemporaryDirectory() as scratch:

        @cache
        def upload(file: InputFile) -> str:
            print(f"Uploading {file.name}", file=sys.stderr)
            path, name = file.path, file.name
            if file.format == "folder":
                path, name = Path(scratch, "folder.tar"), f"{file.name}.tar"
                with tarfile.open(path, "w", dereference=True) as archive:
                    archive.add(file.path, file.name)
            id: str = client.upload(path, name, project)["id"]
            return id

        shared = dict(request.inputs)
        if request.samples:
            shared.pop(SAMPLE_SHEET.name, None)
        inputs = {role: [upload(file) for file in files] for role, files in shared.items()}
        if request.samples:
            ids = {
                file: upload(file)
                for sample in request.samples
                for files in sample.files.values()
                for file in files
            }
            sheet = _write_sheet(Path(scratch, "samples.tsv"), request.samples, ids)
            inputs[SAMPLE_SHEET.name] = [client.upload(sheet, project=project)["id"]]
    params = request.params.model_dump(mode="json", exclude_unset=True)
    return client.submit(request.kind.name, inputs, params, project)


def _write_sheet(path: Path, samples: Sequence[Sample], ids: Mapping[InputFile, str]) -> Path:
    rows = []
    for sample in samples:
        design = {column: getattr(sample, column) for column in ("role", "condition", "replicate", "batch")}
        described = {"sample": sample.name, **design, **sample.values}
        rows += [{**described, column: ids[file]} for column, files in sample.files.items() for file in files]
    with path.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(
            stream, list(dict.fromkeys(key for row in rows for key in row)), delimiter="\t"
        )
        writer.writeheader()
        writer.writerows(rows)
    return path


def download_result(client: Client, analysis_id: str, out: Path) -> None:
    """Waits, then writes the files that `epipore run` would."""
    with progress_bar() as show:
        analysis = client.wait(
            analysis_id, lambda progress: show(progress["stage"] or "queued", progress["fraction"])
        )
    out.mkdir(parents=True, exist_ok=True)
    for table in analysis["tables"]:
        client.download(
            f"/analyses/{analysis_id}/tables/{table}", out / Path(f"{table}.tsv").name, format="tsv"
        )
    for name in analysis["files"]:
        client.download(f"/analyses/{analysis_id}/files/{name}", out / Path(name).name)
    (out / "summary.json").write_text(json.dumps(analysis["summary"], indent=2) + "\n")
