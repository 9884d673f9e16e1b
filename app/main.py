"""The HTTP application."""

from importlib.metadata import version

from fastapi import FastAPI
from fastapi_swagger import patch_fastapi

from app.api import (
    analyses,
    events,
    files,
    kinds,
    links,
    operations,
    overview,
    projects,
    samples,
    sessions,
    studies,
    tables,
    uploads,
    users,
    webhooks,
)
from app.api.access import AccessLog
from app.api.gate import PREFIX, Gate
from app.api.problems import PROBLEM_RESPONSES, install_problem_handlers
from app.store.isolation import start_checker
from app.store.service import Service
from app.web.pages import add_pages

_RESOURCES = (files, uploads, links, analyses, tables, kinds, samples, studies)
_ADMINISTRATION = (projects, overview, users, sessions, events, webhooks, operations)


def create_app(service: Service) -> FastAPI:
    start_checker()
    app = FastAPI(
        title="epipore",
        summary="RNA editing, modification and turnover analysis",
        version=version("epipore"),
        # FastAPI's own pages load from a CDN.
        docs_url=None,
        redoc_url=None,
        swagger_ui_oauth2_redirect_url=None,
        redirect_slashes=False,
    )
    patch_fastapi(
        app,
        redirect_from_root_to_docs=False,
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
    )
    app.state.service = service
    app.state.is_stopping = lambda: False
    app.add_middleware(Gate, service=service)
    app.add_middleware(AccessLog)
    install_problem_handlers(app)
    for resource in (*_RESOURCES, *_ADMINISTRATION):
        app.include_router(resource.router, prefix=PREFIX, responses=PROBLEM_RESPONSES)
    for resource in (links, operations):
        app.include_router(resource.public_router, responses=PROBLEM_RESPONSES)
    add_pages(app)
    return app
