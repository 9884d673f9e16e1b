"""The data folder, which the API and every worker mount."""

import os
from dataclasses import dataclass
from pathlib import Path

from app.store.schema import File
from models.formats.detect import InputFile


@dataclass(frozen=True)
class DataFolder:
    root: Path

    @property
    def admin_token(self) -> Path:
        return self.root / "admin-token"

    @property
    def uploads(self) -> Path:
        return self.root / "files"

    @property
    def work(self) -> Path:
        """A folder per unfinished analysis."""
        return self.root / "work"

    @property
    def results(self) -> Path:
        return self.root / "results"

    def create(self) -> None:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (self.uploads, self.work, self.results):
            folder.mkdir(mode=0o700, exist_ok=True)

    def attempt(self, analysis_id: str, step_id: int, attempt: int) -> Path:
        return self.work / analysis_id / f"{step_id}-{attempt}"

    def result(self, result_id: int) -> Path:
        return self.results / str(result_id)

    def relative(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def path(self, file: File) -> Path:
        return self.root / file.path

    def as_input(self, file: File) -> InputFile:
        return InputFile(self.path(file), file.name, file.format)


def flush_to_disk(*paths: Path) -> None:
    """The database must never point to bytes that a power cut could lose."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
