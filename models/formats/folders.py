"""The files of a wanted format inside a folder, tar or zip."""

import gzip
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from models.errors import InputError
from models.formats.detect import Format, InputFile, damaged

BUNDLES: tuple[Format, ...] = ("folder", "tar", "zip")

# Sequencing output is compressed already, and its text shrinks about fivefold.
MAX_EXPANSION = 50
_FREE_EXPANSION_BYTES = 64 << 20
_BYTES_PER_ENTRY = 512
_SUFFIXES: dict[str, Format] = {
    ".pod5": "pod5", ".fast5": "fast5", ".blow5": "blow5", ".bam": "bam", ".sam": "sam", ".cram": "cram",
    ".fastq": "fastq", ".fq": "fastq", ".fastq.gz": "fastq", ".fq.gz": "fastq",
}  # fmt: skip
# MinKNOW's and Guppy's folders of rejected basecalls. Signal is taken from everywhere, as only reads
# that have a basecall are looked up.
_REJECTED_CALLS = {"bam_fail", "bam_skip", "fastq_fail", "fastq_skip", "fail"}
_CALLS: tuple[Format, ...] = ("bam", "sam", "cram", "fastq")


@dataclass(frozen=True)
class _Entry:
    name: str
    size: int
    is_link: bool
    open: Callable[[], IO[bytes] | None]


def list_members(file: InputFile, scratch: Path, formats: Collection[Format]) -> list[InputFile]:
    """A plain file is its own only member. An archive's members are unpacked under `scratch`."""
    if file.format not in BUNDLES:
        return [file]
    found = walk_folder(file, formats) if file.format == "folder" else _unpack(file, scratch, formats)
    members = sorted(found, key=lambda member: member.name)
    if not members:
        raise no_members(file, formats)
    return members


def no_members(file: InputFile, formats: Collection[Format]) -> InputError:
    suffixes = [suffix for suffix, format in _SUFFIXES.items() if format in formats]
    return InputError(
        f"{file.name} holds no file that ends in {' or '.join(suffixes)}; give the folder that holds them, "
        "and unpack any archives inside it."
    )


def walk_folder(folder: InputFile, formats: Collection[Format]) -> Iterator[InputFile]:
    """Follows links, as labs gather runs that way, but yields no file twice."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Part of {folder.name} cannot be read ({error.strerror}); check its permissions.")

    seen: set[str] = set()

    def is_new(path: Path) -> bool:
        real = os.path.realpath(path)
        return real not in seen and not seen.add(real)  # type: ignore[func-returns-value]

    is_new(folder.path)
    for parent, subfolders, names in os.walk(folder.path, onerror=refuse, followlinks=True):
        subfolders[:] = [name for name in sorted(subfolders) if is_new(Path(parent, name))]
        inside = Path(parent).relative_to(folder.path)
        for name in sorted(names):
            if (format := _wanted_format(inside / name, formats)) and is_new(Path(parent, name)):
                yield InputFile(Path(parent, name), f"{folder.name}/{(inside / name).as_posix()}", format)


def _wanted_format(inside: Path | PurePosixPath, formats: Collection[Format]) -> Format | None:
    name = inside.name.lower()
    format = next((format for suffix, format in _SUFFIXES.items() if name.endswith(suffix)), None)
    hidden = any(part.startswith(".") for part in inside.parts)  # macOS writes ._NAME beside every file
    rejected = format in _CALLS and not _REJECTED_CALLS.isdisjoint(inside.parts)
    return format if format in formats and not hidden and not rejected else None


def _unpack(archive: InputFile, scratch: Path, formats: Collection[Format]) -> Iterator[InputFile]:
    scratch.mkdir(parents=True, exist_ok=True)
    allowed_bytes = MAX_EXPANSION * archive.path.stat().st_size + _FREE_EXPANSION_BYTES
    first_number = len(list(scratch.iterdir()))
    try:
        entries = _zip_entries(archive) if archive.format == "zip" else _tar_entries(archive)
        folder = scratch / f"archive{first_number}"
        folder.mkdir()
        for number, entry in enumerate(entries):
            inside = _path_inside(archive, entry.name)
            allowed_bytes -= entry.size + _BYTES_PER_ENTRY
            if allowed_bytes < 0:
                raise InputError(
                    f"{archive.name} expands to more than {MAX_EXPANSION} times its size, which sequencing "
                    "output never does; give its files directly."
                )
            format = _wanted_format(inside, formats)
            if format and entry.is_link:
                raise InputError(
                    f"{archive.name} holds {inside} as a link, which may lead out of its folder; pack the "
                    "files themselves (tar --dereference --hard-dereference)."
                )
            if format and (source := entry.open()):
                # Numbers stand in for the archive's own names, so that no name can reach the file system.
                with source, (folder / str(number)).open("wb") as target:
                    shutil.copyfileobj(source, target, 1 << 20)
                yield InputFile(folder / str(number), f"{archive.name}/{inside}", format)
    except (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise damaged(archive.name) from error
    except (RuntimeError, NotImplementedError) as error:
        raise InputError(
            f"{archive.name} is encrypted or uses a rare compression; pack it again as a plain zip or tar."
        ) from error


def _path_inside(archive: InputFile, name: str) -> PurePosixPath:
    path = PureWindowsPath(name)  # knows both separators, and drives
    if path.anchor or ".." in path.parts:
        raise InputError(
            f"{archive.name} holds {name[:200]!r}, which escapes the archive's folder; pack it again with "
            "relative paths."
        )
    return PurePosixPath(*path.parts)


def _tar_entries(archive: InputFile) -> Iterator[_Entry]:
    with tarfile.open(archive.path) as tar:
        for member in tar:
            yield _Entry(
                member.name, member.size, member.issym() or member.islnk(), partial(tar.extractfile, member)
            )
        # tarfile takes a cut between two members for the end, so look for the end mark.
        assert tar.fileobj is not None
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise damaged(archive.name)


def _zip_entries(archive: InputFile) -> Iterator[_Entry]:
    with zipfile.ZipFile(archive.path) as zipped:
        for member in zipped.infolist():
            is_link = member.external_attr >> 28 == 0xA
            if not member.is_dir():
                yield _Entry(member.filename, member.file_size, is_link, partial(zipped.open, member))
