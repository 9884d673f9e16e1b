"""A client of the HTTP API. It imports nothing of the server."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import httpx

from epipore.errors import ServerError

Json = dict[str, Any]
_BLOCK_BYTES = 1 << 20
_PROGRESS_POLL_S = 1


class Client:
    def __init__(self, url: str, token: str) -> None:
        self.url = url.rstrip("/")
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1",
            headers={"Authorization": f"Bearer {token}"},
            timeout=httpx.Timeout(600, connect=10),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def upload(self, path: Path, name: str | None = None, project: str | None = None) -> Json:
        query = {"name": name or path.name, **({"project": project} if project else {})}
        with path.open("rb") as stream:
            blocks = iter(lambda: stream.read(_BLOCK_BYTES), b"")
            length = {"Content-Length": str(path.stat().st_size)}
            return self._json("POST", "/files", params=query, content=blocks, headers=length)

    def submit(
        self,
        kind: str,
        inputs: Mapping[str, str | Sequence[str]],
        params: Mapping[str, Any] | None = None,
        project: str | None = None,
    ) -> Json:
        body = {"kind": kind, "inputs": inputs, "params": params or {}, "project": project}
        return self._json("POST", "/analyses", json=body)

    def wait(self, analysis_id: str, on_progress: Callable[[Json], None] = lambda _: None) -> Json:
        """The analysis, once it has succeeded. Raises ServerError if it failed or was cancelled."""
        while True:
            analysis = self._json("GET", f"/analyses/{analysis_id}", params={"wait": _PROGRESS_POLL_S})
            on_progress(analysis["progress"])
            if analysis["status"] == "succeeded":
                return analysis
            if analysis["status"] in ("failed", "cancelled"):
                raise ServerError(analysis["error"] or "The analysis was cancelled.")

    def rows(self, analysis_id: str, table: str, **filters: Any) -> Iterator[Json]:
        while True:
            page = self._json("GET", f"/analyses/{analysis_id}/tables/{table}", params=filters)
            yield from page["rows"]
            if page["next"] is None:
                return
            filters["cursor"] = page["next"]

    def download(self, route: str, target: Path, **query: str) -> None:
        partial = target.with_name(f".{target.name}.part")
        try:
            with self._response("GET", route, params=query) as response, partial.open("wb") as stream:
                stream.writelines(response.iter_bytes(_BLOCK_BYTES))
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def _json(self, method: str, route: str, **options: Any) -> Json:
        with self._response(method, route, **options) as response:
            response.read()
            body: Json = response.json()
            return body

    @contextmanager
    def _response(self, method: str, route: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, route, **options) as response:
                if not response.is_success:
                    response.read()
                    if response.headers.get("content-type") == "application/problem+json":
                        raise ServerError(response.json()["detail"])
                    raise ServerError(
                        f"{self.url} answered {response.status_code}; check that it is an epipore server."
                    )
                yield response
        except httpx.TransportError as error:
            raise ServerError(
                f"{self.url} did not answer ({error}); check the address and the server."
            ) from error
