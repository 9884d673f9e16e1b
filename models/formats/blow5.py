"""BLOW5 files.

pyslow5 insists on the extension, writes its index beside the file and crashes on a broken header. So it is
given a link in a temporary folder, and a child process is the first to open it.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pyslow5

from models.formats.detect import InputFile, damaged
from models.formats.raw import Container, RawRead, RunFacts, check_length

_END_MARK = b"5WOLB"
_PROBE = """
import json, sys, pyslow5
file = pyslow5.Open(sys.argv[1], "r")
headers = [file.get_all_headers(group) for group in range(file.get_num_read_groups())]
first = next(file.seq_reads(), None)
read_ids = file.get_read_ids()[0] if first and sys.argv[2] else []
if first and sys.argv[2] and not read_ids:
    sys.exit(1)
json.dump([headers, first and first["sampling_rate"], read_ids], sys.stdout)
"""


class Blow5File(Container):
    def __init__(self, file: InputFile, sidecar: Path | None = None) -> None:
        with file.path.open("rb") as stream:
            stream.seek(-len(_END_MARK), os.SEEK_END)
            if stream.read() != _END_MARK:
                raise damaged(file.name)
        self._name, self._sidecar = file.name, sidecar
        self._folder = tempfile.TemporaryDirectory(prefix="epipore-")
        self._link = Path(self._folder.name, "reads.blow5")
        self._link.symlink_to(file.path)
        self._index = self._link.with_suffix(".blow5.idx")
        self._file: Any = None

    def run_facts(self) -> list[RunFacts]:
        headers, sample_rate_hz, _ = self._probe(with_read_ids=False)
        return [
            RunFacts.from_tags(tags, float(tags.get("sample_frequency") or sample_rate_hz or 0))
            for tags in headers
        ]

    def read_ids(self) -> list[str]:
        read_ids: list[str] = self._probe(with_read_ids=True)[2]
        if read_ids and self._sidecar and not self._sidecar.exists():
            shutil.copyfile(self._index, self._sidecar)
        return read_ids

    def _probe(self, with_read_ids: bool) -> list[Any]:
        command = [sys.executable, "-P", "-c", _PROBE, str(self._link), "ids" if with_read_ids else ""]
        child = subprocess.run(command, capture_output=True, check=False)
        if child.returncode:
            raise damaged(self._name)
        answer: list[Any] = json.loads(child.stdout)
        return answer

    def read(self, row: int, read_id: str) -> RawRead:
        if self._file is None:
            if self._sidecar and not self._index.exists():
                self._index.symlink_to(self._sidecar.absolute())
            self._file = pyslow5.Open(str(self._link), "r")
        record = self._file.get_read(read_id)
        if record is None:
            raise ValueError("the record cannot be decoded")
        check_length(record["len_raw_signal"])
        run_id = self._file.get_header_value("run_id", record["read_group"])
        scale = record["range"] / record["digitisation"]
        return RawRead(record["signal"], record["offset"], scale, record["sampling_rate"], run_id or "")

    def close(self) -> None:
        self._file = None
        self._folder.cleanup()
