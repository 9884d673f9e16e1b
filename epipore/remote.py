"""`epipore submit`: upload a request's files, submit it, and download the result."""

import json
import tarfile
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

from epipore.client import Client, Json
from epipore.progress import progress_bar
from models.analysis import SAMPLE_SHEET, Parameters
from models.formats.detect import InputFile
from models.request import Request
from models.samples import sheet_text


def submit_request(
    client: Client,
    request: Request[Parameters],
    project: str | None,
    on_upload: Callable[[str], None] = lambda _: None,
) -> Json:
    """Samples always travel as a sheet, whose cells then hold file ids in place of paths."""
    with tempfile.TemporaryDirectory() as scratch:

        @cache
        def upload(file: InputFile) -> str:
            on_upload(file.name)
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
            sheet = Path(scratch, "samples.tsv")
            sheet.write_text(
                sheet_text(map(_sheet_entry, request.to_json(upload)["samples"])), encoding="utf-8"
            )
            inputs[SAMPLE_SHEET.name] = [client.upload(sheet, project=project)["id"]]
    params = request.params.model_dump(mode="json", exclude_unset=True)
    return client.submit(request.kind.name, inputs, params, project)


def _sheet_entry(sample: Json) -> tuple[Json, Json]:
    design = {column: sample[column] for column in ("role", "condition", "replicate", "batch")}
    return {"sample": sample["name"], **design, **sample["values"]}, sample["files"]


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
