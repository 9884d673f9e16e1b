"""A client of the HTTP API. It imports nothing of the server."""

import base64
import hashlib
import json
import os
import secrets
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Self

import httpx
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_exponential
from tqdm import tqdm

from epipore.errors import EpiporeError, ServerError
from epipore.progress import progress_bar

if TYPE_CHECKING:
    import polars as pl

Json = dict[str, Any]
FilePath = str | os.PathLike[str]

_PART_BYTES = 32 << 20
_PROGRESS_POLL_S = 1
_TUS = {"Tus-Resumable": "1.0.0"}
_PASSING_STATUSES = (None, 423, 429, 502, 503, 504)


class Client:
    """Requests that meet a restarting or busy server are sent again for `patience_s`, and take effect once.

    Analyses and files are returned as the API describes them, and can be passed back whole or by id.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        project: str | None = None,
        patience_s: float = 120,
    ) -> None:
        """`url` and `token` default to $EPIPORE_URL and $EPIPORE_TOKEN, and `project` to the user's own."""
        token = (token or os.environ.get("EPIPORE_TOKEN", "")).strip()
        if not (token and token.isascii() and token.isprintable()):
            raise EpiporeError("There is no usable token; set EPIPORE_TOKEN, or give one.")
        self.url = (url or os.environ.get("EPIPORE_URL", "http://127.0.0.1:8000")).rstrip("/")
        self._project, self._patience_s, self._has_answered = project, patience_s, False
        headers, timeout = {"Authorization": f"Bearer {token}"}, httpx.Timeout(600, connect=10)
        self._http = httpx.Client(base_url=f"{self.url}/api/v1", headers=headers, timeout=timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def upload(self, path: FilePath, name: str | None = None) -> Json:
        """Sends nothing of a file that the project has, and only the rest of a broken upload."""
        path = Path(path)
        name = name or path.name
        with path.open("rb") as stream:
            sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
            same = {"project": self._project_name(), "sha256": sha256}
            if known := self.request("GET", "/files", params={**same, "name": name})["items"]:
                return dict(known[0])
            begun = [
                each for each in self.request("GET", "/uploads", params=same)["items"] if each["name"] == name
            ]
            size = stream.tell()
            id = begun[0]["id"] if begun else self._begin_upload(size, filename=name, **same)
            self._send_parts(id, stream, size, name)
        return dict(self.request("GET", f"/files/{id}"))

    def submit(
        self,
        kind: str,
        inputs: Mapping[str, str | Json | Sequence[str | Json]],
        params: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Json:
        """`options` are the request's other keys, such as `metadata` and `reuse`."""
        ids = {
            role: [_id(each) for each in ([given] if isinstance(given, str | dict) else given)]
            for role, given in inputs.items()
        }
        body = {"kind": kind, "inputs": ids, "params": params or {}, "project": self._project, **options}
        return dict(
            self.request("POST", "/analyses", json=body, headers={"Idempotency-Key": secrets.token_hex(16)})
        )

    def wait(self, analysis: str | Json) -> Json:
        """The analysis, once it has succeeded. Raises ServerError if it failed or was cancelled."""
        with progress_bar() as show:
            while True:
                seen = self.request("GET", f"/analyses/{_id(analysis)}", params={"wait": _PROGRESS_POLL_S})
                if seen["status"] == "succeeded":
                    return dict(seen)
                if seen["status"] in ("failed", "cancelled"):
                    raise ServerError(seen["error"] or "The analysis was cancelled.", httpx.codes.OK)
                show(seen["progress"]["stage"] or "queued", seen["progress"]["fraction"])

    def log(self, analysis: str | Json) -> str:
        with self._response("GET", f"/analyses/{_id(analysis)}/log") as response:
            return response.read().decode()

    def table(self, analysis: str | Json, name: str, **filters: Any) -> "pl.DataFrame":
        """Every row that matches: `region="chr9:1-500"`, `called=True`, `level__ge=0.1`."""
        import polars as pl

        query = {key.replace("__", "."): value for key, value in filters.items()}
        with tempfile.TemporaryDirectory() as folder:
            target = Path(folder, "table.parquet")
            self._save(f"/analyses/{_id(analysis)}/tables/{name}", target, {**query, "format": "parquet"})
            return pl.read_parquet(target, glob=False, memory_map=False)

    def download(self, analysis: str | Json, folder: FilePath) -> None:
        """Waits, then writes the files that `epipore run` would."""
        done, out = self.wait(analysis), Path(folder)
        out.mkdir(parents=True, exist_ok=True)
        for table in done["tables"]:
            self._save(
                f"/analyses/{done['id']}/tables/{table}", out / Path(f"{table}.tsv").name, {"format": "tsv"}
            )
        for name, file in done["files"].items():
            self._save(f"/files/{file['id']}/content", out / Path(name).name, {})
        (out / "summary.json").write_text(json.dumps(done["summary"], indent=2) + "\n")

    def request(self, method: str, route: str, **options: Any) -> Any:
        """Any route under /api/v1, with httpx's options. Only a GET or a keyed request is sent again."""
        may_repeat = method == "GET" or "Idempotency-Key" in options.get("headers", ())

        def send() -> Any:
            with self._response(method, route, **options) as response:
                return response.json() if response.read() else None

        return self._attempts(may_repeat)(send)

    def _project_name(self) -> str:
        self._project = self._project or self.request("GET", "/me")["project"]
        return str(self._project)

    def _begin_upload(self, size: int, **metadata: str) -> str:
        encoded = ",".join(
            f"{key} {base64.b64encode(value.encode()).decode()}" for key, value in metadata.items()
        )
        headers = {**_TUS, "Upload-Length": str(size), "Upload-Metadata": encoded}
        with self._response("POST", "/uploads", headers=headers) as response:
            return response.headers["location"].rpartition("/")[2]

    def _send_parts(self, id: str, stream: BinaryIO, size: int, name: str) -> None:
        offset = 0
        with tqdm(desc=name, total=size, unit="B", unit_scale=True, disable=None, leave=False) as bar:
            while offset < size:
                offset = self._attempts(may_repeat=True)(self._send_part, id, stream, size)
                bar.update(offset - bar.n)

    def _send_part(self, id: str, stream: BinaryIO, size: int) -> int:
        with self._response("HEAD", f"/uploads/{id}", headers=_TUS) as response:
            offset = stream.seek(int(response.headers["upload-offset"]))
        if offset == size:
            return size
        part = stream.read(min(_PART_BYTES, size - offset))
        if not part:
            raise EpiporeError("The file shrank while it was sent; upload it once it is complete.")
        headers = {**_TUS, "Upload-Offset": str(offset), "Content-Type": "application/offset+octet-stream"}
        with self._response("PATCH", f"/uploads/{id}", content=part, headers=headers):
            return offset + len(part)

    def _save(self, route: str, target: Path, query: Mapping[str, Any]) -> None:
        partial = target.with_name(f".{target.name}.part")
        try:
            for attempt in self._attempts(may_repeat=True):
                with (
                    attempt,
                    self._response("GET", route, params=query) as response,
                    partial.open("wb") as stream,
                ):
                    stream.writelines(response.iter_bytes())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def _attempts(self, may_repeat: bool) -> Retrying:
        """A server that has never answered is more likely misspelt than restarting."""

        def may_pass(error: BaseException) -> bool:
            is_passing = isinstance(error, ServerError) and error.status in _PASSING_STATUSES
            return is_passing and may_repeat and self._has_answered

        stop, wait = stop_after_delay(self._patience_s), wait_exponential(0.25, max=5)
        return Retrying(retry=retry_if_exception(may_pass), stop=stop, wait=wait, reraise=True)

    @contextmanager
    def _response(self, method: str, route: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, route, **options) as response:
                self._has_answered = True
                if not response.is_success:
                    is_explained = (
                        response.read() and response.headers.get("content-type") == "application/problem+json"
                    )
                    unexplained = (
                        f"{self.url} answered {response.status_code}; check that it is an epipore server."
                    )
                    raise ServerError(
                        response.json()["detail"] if is_explained else unexplained, response.status_code
                    )
                yield response
        except httpx.TransportError as error:
            raise ServerError(
                f"{self.url} did not answer ({error}); check the address and the server."
            ) from error


def _id(described: str | Json) -> str:
    return described if isinstance(described, str) else str(described["id"])
