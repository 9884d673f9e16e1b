"""Bring a data folder and its database up to date."""

from app.store.accounts import find_administrator, write_administrator_token
from app.store.database import migrate, serialize
from app.store.lifecycle import RELEASE, restart_unfinished
from app.store.schema import Analysis
from app.store.service import Service


def prepare(service: Service) -> None:
    """The first start writes the administrator's token."""
    service.folder.create()
    service.broker.create()
    migrate(service.engine)
    with service.sessions.begin() as session:
        serialize(session)
        restart_unfinished(session, Analysis.release != RELEASE)
        if find_administrator(session) is None:
            write_administrator_token(session, service.folder.admin_token)
