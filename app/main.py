"""The HTTP application."""

from importlib.metadata import version

from fastapi import FastAPI
from fastapi_swagger import patch_fastapi
from sqlalchemy import select

from app.api import analyses, files, kinds, projects, tables
from app.api.common import Database
from app.api.gate import PREFIX, Gate
from app.api.problems import PROBLEM_RESPONSES, install_problem_handlers
from app.store.accounts import find_administrator, write_administrator_token
from app.store.database import migrate
from app.store.service import Service


def prepare(service: Service) -> None:
    """Bring the data folder and the database up to date. The first start writes the administrator's token."""
    service.folder.create()
    service.broker.create()
    migrate(service.engine)
    with service.sessions.begin() as session:
        if find_administrator(session) is None:
            write_administrator_token(session, service.folder.admin_token)


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="epipore",
        summary="RNA editing, modification and turnover analysis",
        version=version("epipore"),
        # FastAPI's own pages load from a CDN.
        docs_url=None,
        redoc_url=None,
        swagger_ui_oauth2_redirect_url=None,
    )
    patch_fastapi(app, swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None})
    app.state.service = service
    app.add_middleware(Gate, service=service)
    install_problem_handlers(app)
    for resource in (files, analyses, tables, kinds, projects):
        app.include_router(resource.router, prefix=PREFIX, responses=PROBLEM_RESPONSES)

    @app.get("/healthz", tags=["operations"])
    def check_health(session: Database) -> dict[str, str]:
        session.execute(select(1))
        return {"status": "ok"}

    return app
