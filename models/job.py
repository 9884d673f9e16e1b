"""What a stage sees: the request, the folders of earlier stages, and a folder of its own."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from models.request import P, Request

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa

Device = Literal["cpu", "cuda"]

TABLES_FOLDER = "_tables"
FILES_FOLDER = "_files"
SUMMARY_FILE = "_summary.json"
QUALITY_FILE = "_quality.jsonl"


@dataclass(frozen=True)
class Job(Request[P]):
    """A step writes only under `folder`. It may be killed and run again in a new one, on another host."""

    folder: Path
    finished: Mapping[str, Sequence[Path]]
    device: Device
    table_format: str = "parquet"  # of the assembled result

    def shard_folders(self, stage: str) -> Sequence[Path]:
        """The folders of an earlier stage, in the order of its plan."""
        return self.finished.get(stage, ())

    def stage_folder(self, stage: str) -> Path:
        """The folder of an earlier stage that has no shards."""
        return self.finished[stage][0]

    def write_rows(self, table: str, rows: "pa.Table | pl.DataFrame | Mapping[str, Any]") -> None:
        """Append to a declared table. Rows keep the order of stages, shards and calls.

        A column that is left out is empty, and so is NaN.
        """
        from models.parts import write_part

        folder = self.folder / TABLES_FOLDER / table
        folder.mkdir(parents=True, exist_ok=True)
        write_part(self.kind.table(table), rows, folder / f"{len(list(folder.iterdir())):08}.arrow")

    def written_parts(self, table: str) -> list[Path]:
        """What earlier stages wrote to a table, in order, for `models.parts.scan_parts`."""
        return [
            part
            for stage in self.kind.stages
            for folder in self.shard_folders(stage.name)
            for part in sorted((folder / TABLES_FOLDER / table).glob("*.arrow"))
        ]

    def output_path(self, name: str) -> Path:
        """Where to write one of the kind's declared files."""
        if name not in {file.name for file in self.kind.files}:
            raise KeyError(f"{self.kind.name} does not declare the file {name}")
        (self.folder / FILES_FOLDER).mkdir(exist_ok=True)
        return self.folder / FILES_FOLDER / name

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        """Add keys to the analysis's summary, once per step. numpy values are welcome; NaN becomes null."""
        (self.folder / SUMMARY_FILE).write_text(_to_json(summary))

    def write_quality(
        self,
        sample: str,
        metrics: Mapping[str, Any],
        warnings: Sequence[str] = (),
        failures: Sequence[str] = (),
    ) -> None:
        """Add a few headline numbers to a sample's flat summary, with a sentence for each doubt or fault."""
        entry = {"sample": sample, "metrics": metrics, "warnings": warnings, "failures": failures}
        with (self.folder / QUALITY_FILE).open("a") as stream:
            print(_to_json(entry), file=stream)


def _to_json(value: Any) -> str:
    return json.dumps(value, default=lambda numpy_value: numpy_value.tolist())
