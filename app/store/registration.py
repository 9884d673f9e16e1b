"""Files and run folders that stay where they are, under an administrator's allowed roots."""

import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from app.errors import Forbidden
from app.settings import Settings
from app.store.schema import File
from models.errors import InputError
from models.formats.detect import detect_format

_MAX_ENTRIES = 2_000_000


def describe_path(settings: Settings, given: str, name: str | None) -> File:
    """The answer for a path outside the roots is the same whether or not it exists."""
    path = Path(os.path.realpath(given))
    if not Path(given).is_absolute() or not _is_allowed(settings, path):
        raise Forbidden(
            "The path is not under an allowed root, or is a link out of one; "
            "upload the file, or ask an administrator to extend EPIPORE_ALLOWED_ROOTS."
        )
    name = name or path.name
    signature, size = _survey(settings, path, name)
    format = detect_format(path, name)
    return File(name=name, format=format, size=size, path=str(path), signature=signature, hashing_due_s=0)


def require_unchanged(settings: Settings, file: File) -> None:
    if file.signature and _survey(settings, Path(file.path), file.name)[0] != file.signature:
        raise InputError(f"{file.name} has changed since it was registered; register it again.")


def content_sha256(settings: Settings, file: File) -> str:
    """Of a folder, the hash of its files' hashes and names, in the form that `sha256sum` prints."""
    root, listing = Path(file.path), hashlib.sha256()
    require_unchanged(settings, file)
    for path, _ in _regular_files(settings, root, file.name):
        with path.open("rb") as stream:
            sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
        listing.update(b"%s  %s\n" % (sha256.encode(), bytes(path.relative_to(root))))
    require_unchanged(settings, file)
    return listing.hexdigest() if file.format == "folder" else sha256


def _is_allowed(settings: Settings, real_path: Path) -> bool:
    """A root may hold the data folder, with its token and every project's files."""
    is_under_root = any(real_path.is_relative_to(root.resolve()) for root in settings.allowed_roots)
    return is_under_root and not real_path.is_relative_to(settings.data_dir)


def _survey(settings: Settings, root: Path, name: str) -> tuple[str, int]:
    """The change time is part of the signature, since a modification time can be set back."""
    signature, size = hashlib.sha256(), 0
    try:
        for path, status in _regular_files(settings, root, name):
            signature.update(
                b"%s %d %d %d\n" % (bytes(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            )
            size += status.st_size
    except OSError as error:
        raise InputError(f"{name} cannot be read ({error.strerror}); check that it is still there.") from None
    return signature.hexdigest(), size


def _regular_files(settings: Settings, root: Path, name: str) -> Iterator[tuple[Path, os.stat_result]]:
    pending, folders = [(root, Path(os.path.realpath(root)))], set()
    for _ in range(_MAX_ENTRIES):
        if not pending:
            return
        path, real_path = pending.pop()
        is_indirect = path == root or path.is_symlink()
        real_path = Path(os.path.realpath(real_path)) if is_indirect else real_path
        if real_path == settings.data_dir or (is_indirect and not _is_allowed(settings, real_path)):
            raise InputError(
                f"{name} leads out of the allowed roots at {path.name}; remove that link or folder."
            )
        status = real_path.stat()
        if stat.S_ISREG(status.st_mode):
            yield path, status
        elif not stat.S_ISDIR(status.st_mode) or real_path in folders:
            raise InputError(
                f"{name} holds {path.name}, which is no plain file or leads in a circle; remove it."
            )
        else:
            folders.add(real_path)
            pending += [(path / entry.name, entry) for entry in sorted(real_path.iterdir(), reverse=True)]
    raise InputError(f"{name} holds more than {_MAX_ENTRIES:,} files; register a smaller folder.")
