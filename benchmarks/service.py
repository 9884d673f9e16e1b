"""The service on PostgreSQL and Redis: uploads, loads, delays, paging and many readers.

Run it under `.ci/with-services`. The tables are simulated; the reads are real ones, repeated.
"""

import asyncio
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import psutil
import pyarrow as pa
import pysam
from sqlalchemy import event

from app.store.loading import attach_rows, drop_rows, load_rows
from app.store.result_tables import result_tables
from benchmarks.editing_inputs import Tile, lay_tiles
from benchmarks.measure import DATA, report
from models.catalog import load_kind
from models.parts import BATCH_ROWS, arrow_schema
from tests.service.lab import Lab, lab_settings, runs_science, until

READS = DATA / "editing/reads"
UPLOAD_MB = 2000
TABLE = result_tables("editing")["reads"]


def cpu_s(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def time_uploads(lab: Lab, big: Path) -> None:
    curl = ["curl", "-fsS", "-o", "/dev/null", "-H", f"Authorization: Bearer {lab.token}"]
    for name, options in (("raw body", ["-X", "POST", "-T", big]), ("curl -F", ["-F", f"file=@{big}"])):
        before = cpu_s(lab.server)
        subprocess.run([*curl, *options, f"{lab.url}/api/v1/files?name=big"], check=True)
        report(f"Upload, {name}", UPLOAD_MB / (cpu_s(lab.server) - before), "MB per CPU s", at_least=500)


def time_small_analysis(lab: Lab, name: str) -> str:
    inputs = {
        "alignments": lab.upload(READS / "curlcake_guppy3.bam"),
        "reference": lab.upload(READS / "curlcake.fa"),
    }
    delays = []
    for _ in range(4):  # the first may compile
        until(lambda: not any(map(runs_science, lab.server.children(recursive=True))))
        started = time.perf_counter()
        id = lab.result(lab.submit("editing", inputs, reuse=False))["id"]
        delays.append(time.perf_counter() - started)
    report(f"Small analysis, submission to result, {name}", statistics.median(delays[1:]), "s", at_most=5)
    return id


def read_rows(count: int) -> Iterator[pa.RecordBatch]:
    """Rows of `editing`'s reads table: 100 reads over each site of 20 contigs, with random read names."""
    rng, schema = np.random.default_rng(0), arrow_schema(load_kind("editing").table("reads"))
    for first in range(0, count, BATCH_ROWS):
        numbers = np.arange(first, min(first + BATCH_ROWS, count))
        names = pl.Series(np.frombuffer(rng.bytes(18 * len(numbers)).hex().encode(), "S36")).cast(pl.String)
        rows = pl.DataFrame(
            {"read_id": names, "chrom": numbers * 20 // count, "position": numbers // 100 + 1}
        )
        rows = rows.with_columns(
            pl.format("chr{}", "chrom").alias("chrom"),
            sample=pl.lit("sample"),
            strand=pl.lit("+"),
            probability=rng.random(len(numbers)),
        ).to_arrow()
        columns = [
            rows[f.name] if f.name in rows.column_names else pa.nulls(len(rows), f.type) for f in schema
        ]
        yield from pa.table(columns, names=schema.names).cast(schema).to_batches()


def time_load(lab: Lab, count: int = 2_000_000) -> None:
    batches = list(read_rows(count))
    lab.engine.dispose()
    # Index builds stay in the one server process whose time is read.
    serial = "SET max_parallel_maintenance_workers = 0"
    event.listen(lab.engine, "checkout", lambda connection, *_: connection.execute(serial))
    processes = [psutil.Process(), psutil.Process(lab.scalar("SELECT pg_backend_pid()"))]
    before = sum(map(cpu_s, processes))
    load_rows(lab.engine, TABLE, 10**6, batches)
    rate = count / (sum(map(cpu_s, processes)) - before)
    report("Load into PostgreSQL, three indexes, client and server", rate, "rows per CPU s", at_least=250_000)
    drop_rows(lab.engine, TABLE, 10**6)


def median_s(call: Callable[[], object], repeats: int = 25) -> float:
    def once() -> float:
        started = time.perf_counter()
        call()
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(repeats))


def time_paging(lab: Lab, id: str, count: int = 20_000_000) -> None:
    result_id = lab.scalar(f"SELECT result_id FROM analyses WHERE id = '{id}'")
    drop_rows(lab.engine, TABLE, result_id)
    load_rows(lab.engine, TABLE, result_id, read_rows(count))
    with lab.engine.begin() as connection:
        attach_rows(connection, TABLE, result_id)

    route = f"/analyses/{id}/tables/reads"

    def page_s(**query: str) -> float:
        assert len(lab.http.get(route, params=query).json()["rows"]) == 1000
        return median_s(lambda: lab.http.get(route, params=query))

    first = page_s()
    report("First page of 20 M rows", first * 1000, "ms")
    report("Last page ÷ first", page_s(cursor=str(count - 1001)) / first, at_most=2)
    report(
        "Narrow region ÷ first page",
        page_s(region=f"chr19:{count // 100 - 9}-{count // 100}") / first,
        at_most=2,
    )
    by_probability = {"sort": "-probability", "limit": "25"}
    report("A sorted page of 20 M rows", median_s(lambda: lab.http.get(route, params=by_probability), 3), "s")
    report("Whole contig's region ÷ first page", page_s(region="chr17") / first, at_most=2)


def crowd(lab: Lab, id: str, big: Path, inputs: dict[str, str], seconds: int = 20) -> None:
    statuses, deadline, peak_mb = Counter(), time.monotonic() + seconds, 0.0

    async def read(client, number: int) -> None:
        routes = [
            f"/analyses/{id}/tables/reads?cursor={number * 1000}",
            f"/analyses/{id}",
            f"/analyses/{id}/tables/sites?format=tsv",
        ]
        nonlocal peak_mb
        while time.monotonic() < deadline:
            statuses[(await client.get(routes[statuses.total() % 3])).status_code] += 1
            peak_mb = max(peak_mb, lab.server.memory_info().rss / 1e6)

    async def all_read() -> None:
        async with httpx.AsyncClient(
            base_url=lab.http.base_url, headers=lab.http.headers, timeout=120
        ) as client:
            await asyncio.gather(*(read(client, number) for number in range(50)))

    analysis = lab.submit("editing", inputs, reuse=False)
    with ThreadPoolExecutor() as pool, big.open("rb") as stream:
        upload = pool.submit(
            lab.http.post, "/files?name=big", content=iter(lambda: stream.read(1 << 20), b"")
        )
        asyncio.run(all_read())
        upload.result().raise_for_status()
    lab.result(analysis)
    report("50 readers during an upload and an analysis: requests", statuses.total() / seconds, "per s")
    report("  failed", statuses.total() - statuses[200], at_most=0)
    report("  the API's peak memory", peak_mb, "MB", at_most=400)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, lab_settings() as settings:
        scratch = Path(folder)
        for name in ("embedded", "lab"):
            (scratch / name).mkdir()
        with Lab(scratch / "embedded", {}) as embedded:
            time_small_analysis(embedded.serve(), "embedded")
        big = scratch / "big"
        with big.open("wb") as stream:
            block = np.random.default_rng(0).bytes(10**6)
            stream.writelines(block for _ in range(UPLOAD_MB))
        with Lab(scratch / "lab", {**settings, "EPIPORE_ALLOWED_ROOTS": folder}) as lab:
            id = time_small_analysis(lab.serve(), "PostgreSQL and Redis")
            time_uploads(lab, big)
            time_load(lab)
            time_paging(lab, id)
            contigs = {entry.name: entry.sequence for entry in pysam.FastxFile(str(READS / "curlcake.fa"))}
            tiled = lay_tiles(scratch / "large", [Tile(READS / "curlcake_guppy3.bam", contigs, copies=1000)])
            large = {"alignments": tiled.bam, "reference": tiled.fasta}
            inputs = {
                role: lab.create("/files/register", path=str(path))["id"] for role, path in large.items()
            }
            crowd(lab, id, big, inputs)


if __name__ == "__main__":
    main()
