"""`epipore submit`: upload the files of a request that the server lacks, and submit it."""

import tarfile
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

from epipore.client import Client, Json
from models.analysis import SAMPLE_SHEET, Parameters
from models.formats.detect import InputFile
from models.request import Request
from models.samples import sheet_text


def submit_request(client: Client, request: Request[Parameters]) -> Json:
    """Samples always travel as a sheet, whose cells then hold file ids in place of paths."""
    with tempfile.TemporaryDirectory() as scratch:

        @cache
        def upload(file: InputFile) -> str:
            if file.format != "folder":
                return str(client.upload(file.path, file.name)["id"])
            packed = Path(scratch, "folder.tar")
            with tarfile.open(packed, "w", dereference=True) as archive:
                archive.add(file.path, file.name)
            return str(client.upload(packed, f"{file.name}.tar")["id"])

        shared = dict(request.inputs)
        if request.samples:
            shared.pop(SAMPLE_SHEET.name, None)
        uploaded = replace(request, inputs=shared).to_json(upload)
        if request.samples:
            sheet = Path(scratch, "samples.tsv")
            sheet.write_text(sheet_text(map(_sheet_entry, uploaded["samples"])), encoding="utf-8")
            uploaded["inputs"][SAMPLE_SHEET.name] = client.upload(sheet)
    params = request.params.model_dump(mode="json", exclude_unset=True)
    return client.submit(request.kind.name, uploaded["inputs"], params)


def _sheet_entry(sample: Json) -> tuple[Json, Json]:
    design = {column: sample[column] for column in ("role", "condition", "replicate", "batch")}
    return {"sample": sample["name"], **design, **sample["values"]}, sample["files"]
