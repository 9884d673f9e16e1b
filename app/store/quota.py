"""A project's use of storage."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from app.errors import TooLarge
from app.store.schema import File, Project, Upload


def used_bytes(session: Session, project_id: str) -> int:
    """Uploads, outputs, and what resumable uploads have reserved. A reused result counts once."""
    stored = (
        select(File.path, File.size)
        .where(File.project_id == project_id, File.deleted_at.is_(None), File.signature.is_(None))
        .distinct()
        .subquery()
    )
    reserved = select(func.sum(Upload.length)).where(Upload.project_id == project_id)
    return int(session.scalar(select(func.sum(stored.c.size))) or 0) + int(session.scalar(reserved) or 0)


def free_bytes(session: Session, project_id: str) -> int | None:
    quota = session.scalar(select(Project.quota_bytes).where(Project.id == project_id))
    return None if quota is None else max(quota - used_bytes(session, project_id), 0)


def require_room(free: int | None, size: int) -> None:
    if free is not None and size > free:
        raise TooLarge(
            f"The project's storage quota has {free:,} bytes left; delete files or analyses, or ask for more."
        )
