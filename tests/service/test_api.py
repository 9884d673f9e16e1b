import hashlib
import io
import json
import random
import stat
import subprocess

import httpx
import polars as pl
import pytest

from migrations.draft import missing_operations
from models.catalog import DECLARATIONS
from tests.needs import program
from tests.service.lab import refused, send_head, until


@pytest.fixture(scope="module")
def sites(lab, analysis):
    return lab.rows(analysis["id"], "sites")


class TestTokens:
    @pytest.mark.parametrize("route", ["files?name=x", "analyses"])
    def test_it_is_checked_before_the_body_is_read(self, lab, route):
        with send_head(
            lab, f"POST /api/v1/{route} HTTP/1.1\nHost: x\nContent-Length: 1000000\n\n"
        ) as connection:
            assert connection.recv(12) == b"HTTP/1.1 401"

    def test_only_its_hash_is_stored(self, lab):
        assert stat.S_IMODE((lab.folder / "admin-token").stat().st_mode) == 0o600
        assert lab.scalar("SELECT sha256 FROM tokens") == hashlib.sha256(lab.token.encode()).hexdigest()
        assert lab.token not in lab.log.read_text()

    def test_health_and_docs_need_none_and_no_cdn(self, lab):
        assert httpx.get(f"{lab.url}/healthz").json() == {"status": "ok"}
        page = httpx.get(f"{lab.url}/docs").text
        assert "swagger-ui-bundle.js" in page
        assert "https://" not in page


class TestUploads:
    def test_the_format_comes_from_the_content(self, lab, simulated):
        content = simulated["alignments"].read_bytes()
        file = lab.http.post("/files", params={"name": "../ψ reads.txt"}, content=content).json()
        assert (file["name"], file["format"], file["size"]) == ("../ψ reads.txt", "bam", len(content))
        assert file["sha256"] == hashlib.sha256(content).hexdigest()
        assert lab.http.get(f"/files/{file['id']}/content").content == content
        assert (
            lab.http.get(f"/files/{file['id']}/content", headers={"Range": "bytes=2-5"}).content
            == content[2:6]
        )

    def test_a_form_gives_the_same_bytes_however_it_is_cut(self, lab):
        generator = random.Random(0)
        for _ in range(10):
            content = b"".join(generator.choices([b"\r\n", b"--", b"\r\n--edg", b"\0", b"x" * 999], k=200))
            body = (
                b'--edge\r\nContent-Disposition: form-data; name="file"; filename="a.bin"\r\n\r\n%s\r\n'
                b'--edge\r\nContent-Disposition: form-data; name="name"\r\n\r\nb.bin\r\n--edge--\r\n'
                % content
            )
            cuts = sorted(generator.sample(range(1, len(body)), 50))
            chunks = (body[start:end] for start, end in zip([0, *cuts], [*cuts, len(body)], strict=True))
            headers = {"Content-Type": "multipart/form-data; boundary=edge"}
            file = lab.http.post("/files", content=chunks, headers=headers).json()
            assert (file["name"], file["sha256"]) == ("b.bin", hashlib.sha256(content).hexdigest())

    def test_bad_uploads_are_refused_and_leave_nothing(self, lab):
        stored = lab.scalar("SELECT count(*) FROM files")
        assert "is empty" in refused(lab.http.post("/files?name=a.bam", content=b""), 422)
        assert "no name" in refused(lab.http.post("/files", content=b"x"), 422)
        assert "name" in refused(lab.http.post("/files?name=a%00b", content=b"x"), 422)
        assert "no project" in refused(lab.http.post("/files?name=a&project=nowhere", content=b"x"), 404)
        assert "one file" in refused(lab.http.post("/files", files={"a": b"x", "b": b"y"}), 422)
        cut = b'--e\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\nhalf'
        form = {"Content-Type": "multipart/form-data; boundary=e"}
        assert "cut short" in refused(lab.http.post("/files", content=cut, headers=form), 422)
        endless = (b"x" * (1 << 20) for _ in range(60))
        assert "larger than" in refused(lab.http.post("/files?name=big", content=endless), 413)

        head = f"POST /api/v1/files?name=x HTTP/1.1\nHost: x\nAuthorization: Bearer {lab.token}\n"
        with send_head(lab, f"{head}Content-Length: 1000\n\nhalf of it"):
            until(lambda: lab.scalar("SELECT count(*) FROM uploads"))
        until(lambda: not lab.scalar("SELECT count(*) FROM uploads"))
        assert len(list((lab.folder / "files").iterdir())) == stored
        assert lab.scalar("SELECT count(*) FROM files") == stored

    def test_listing_pages_through_every_file_once(self, lab):
        project = lab.http.post("/projects", json={"name": "paging"}).json()["id"]
        ids = [lab.http.post(f"/files?name={n}&project=paging", content=b"x").json()["id"] for n in range(5)]
        listed, query = [], {"project": project, "limit": 2}
        while True:
            page = lab.http.get("/files", params=query).json()
            listed += [file["id"] for file in page["items"]]
            if not page["next"]:
                break
            query["cursor"] = page["next"]
        assert listed == ids[::-1]


class TestSubmission:
    def test_an_analysis_records_what_made_it(self, lab, analysis, simulated):
        hashes = {hashlib.sha256(path.read_bytes()).hexdigest() for path in simulated.values()}
        assert {file["sha256"] for file in analysis["input_files"]} == hashes
        assert (analysis["params"]["seed"], analysis["params"]["method"]) == (7, "mixture")
        assert {"epipore", "numpy", "pysam"} <= set(analysis["versions"])
        assert analysis["metadata"] == {"lims_id": "S-17", "lane": 2}
        assert analysis["progress"]["fraction"] == 1
        assert "<h1>" in lab.http.get(f"/analyses/{analysis['id']}/files/report.html").text
        assert "already succeeded" in refused(lab.http.post(f"/analyses/{analysis['id']}/cancel"), 409)
        assert analysis in lab.http.get("/analyses?status=succeeded&kind=editing").json()["items"]

    def test_what_cannot_work_is_refused_at_once(self, lab, inputs, simulated):
        def detail(**changes):
            return refused(
                lab.http.post("/analyses", json={"kind": "editing", "inputs": inputs, **changes}), 422
            )

        half = lab.http.post(
            "/files?name=half.bam", content=simulated["alignments"].read_bytes()[:-3000]
        ).json()
        assert "half.bam is truncated" in detail(inputs={**inputs, "alignments": half["id"]})
        assert "fasta format" in detail(inputs={**inputs, "alignments": inputs["reference"]})
        assert "needs the input 'reference'" in detail(inputs={"alignments": inputs["alignments"]})
        assert "given twice" in detail(inputs={**inputs, "alignments": [inputs["alignments"]] * 2})
        assert "no file 'missing'" in detail(inputs={**inputs, "reference": "missing"})
        assert "inputs.alignment" in detail(inputs={**inputs, "alignment": "x"})
        assert "params.method" in detail(params={"method": "magic"})
        assert "'psi-detect'" in detail(kind="edit")
        assert "metadata" in detail(metadata={"nested": {"too": "deep"}})
        lab.http.post("/projects", json={"name": "other"}).raise_for_status()
        assert "'other' has no file" in detail(project="other")

    def test_bodies_past_the_limits_are_refused(self, lab):
        headers = {"Content-Type": "application/json"}
        assert "1 MiB" in refused(lab.http.post("/analyses", content=b" " * (2 << 20), headers=headers), 413)
        assert "JSON" in refused(lab.http.post("/analyses", content=b"{", headers=headers), 422)
        assert "JSON" in refused(lab.http.post("/analyses", content=b"[" * 100_000, headers=headers), 400)

    def test_a_sheet_names_files_by_id_or_name(self, lab, inputs, simulated, sites):
        lab.upload(simulated["alignments"], name="by name.bam")
        sheet = f"Replicates\n\nSample;Replicate;Alignments\n=a;1;{inputs['alignments']}\nb;2;by name.bam\n"
        sheet_id = lab.http.post("/files?name=samples.csv", content=sheet.encode()).json()["id"]
        id = lab.submit("editing", {"samples": sheet_id, "reference": inputs["reference"]})
        lab.result(id)
        assert [row["depth"] for row in lab.rows(id, "sites", sample="b")] == [row["depth"] for row in sites]
        text = lab.http.get(f"/analyses/{id}/tables/sites", params={"format": "csv", "sample": "=a"}).content
        assert set(pl.read_csv(text)["sample"]) == {"'=a"}

    def test_kinds_describe_themselves(self, lab):
        kinds = lab.http.get("/kinds").json()
        assert list(kinds) == list(DECLARATIONS)
        assert "method" in kinds["editing"]["params"]["properties"]
        assert kinds["editing"] == lab.http.get("/kinds/editing").json()


class TestTables:
    def test_every_view_holds_the_same_rows(self, lab, analysis, sites):
        route = f"/analyses/{analysis['id']}/tables/sites"
        record = pl.read_parquet(lab.http.get(route, params={"format": "parquet"}).content)
        assert len(sites) == analysis["tables"]["sites"]["rows"] > 100
        assert record.to_dicts() == sites == lab.rows(analysis["id"], "sites", limit=97)
        for format, separator in (("tsv", "\t"), ("csv", ",")):
            text = lab.http.get(route, params={"format": format}).content
            assert pl.read_csv(text, separator=separator, schema=record.schema).equals(record)
        called = lab.http.get(route, params={"format": "parquet", "called": "true"}).content
        assert pl.read_parquet(io.BytesIO(called)).equals(record.filter("called"))
        assert lab.http.get(route, params={"format": "tsv", "chrom": "none"}).text.count("\n") == 1

    def test_filters_select_what_python_would(self, lab, analysis, sites):
        generator = random.Random(1)
        for _ in range(15):
            site = generator.choice(sites)
            first, last = max(site["position"] - generator.randrange(300), 0), site["position"] + 40
            query = {"region": f"{site['chrom']}:{first:,}-{last}", "depth.le": site["depth"], "limit": 23}
            expected = [
                row
                for row in sites
                if (row["chrom"], row["called"]) == (site["chrom"], site["called"])
                and first <= row["position"] <= last
                and row["depth"] <= site["depth"]
            ]
            found = lab.rows(analysis["id"], "sites", called=site["called"], **query)
            assert found == sorted(expected, key=lambda row: row["position"])
        plus = lab.http.get(f"/analyses/{analysis['id']}/tables/sites?strand=+&limit=10000").json()["rows"]
        assert plus == [row for row in sites if row["strand"] == "+"]

    @pytest.mark.parametrize("sort", ["depth", "-level", "called", "-gene_id", "context"])
    def test_sorted_pages_hold_every_row_once(self, lab, analysis, sites, sort):
        column = sort.removeprefix("-")
        filled = sorted(
            (row for row in sites if row[column] is not None),
            key=lambda row: row[column],
            reverse=sort[0] == "-",
        )
        assert lab.rows(analysis["id"], "sites", sort=sort, limit=61) == filled + [
            row for row in sites if row[column] is None
        ]

    def test_a_read_is_found_by_its_id(self, lab, analysis):
        reads = lab.rows(analysis["id"], "reads")
        wanted = [reads[0]["read_id"], reads[-1]["read_id"]]
        assert lab.rows(analysis["id"], "reads", read_id=wanted) == [
            r for r in reads if r["read_id"] in wanted
        ]

    @pytest.mark.parametrize(
        ("query", "cause"),
        [
            ("calld=true", "no column"),
            ("depth=deep", "cannot take 'deep'"),
            (f"depth={10**30}", "cannot take"),
            ("level=nan", "cannot take"),
            ("chrom=%00", "cannot take"),
            ("depth.above=3", "no comparison"),
            ("region=a:9-1", "ends before"),
            ("region=a:x", "no region"),
            ("cursor=abc", "cursor"),
            ("limit=1000000", "10000"),
        ],
    )
    def test_a_bad_query_is_never_an_empty_page(self, lab, analysis, query, cause):
        assert cause in refused(lab.http.get(f"/analyses/{analysis['id']}/tables/sites?{query}"), 422)

    def test_an_output_is_the_next_input(self, lab, analysis, inputs):
        id = lab.submit("editing", {**inputs, "exclude": analysis["files"]["sites.bed"]["id"]})
        lab.result(id)
        assert lab.rows(analysis["id"], "sites", called=True)
        assert not lab.rows(id, "sites", called=True)

    def test_the_migrations_create_the_declared_tables(self, lab, analysis):
        assert missing_operations(lab.engine).as_diffs() == []


@pytest.mark.parametrize(
    ("bam", "fasta"), [("curlcake_guppy3.bam", "curlcake.fa"), ("human_a549_chr9.bam", "human_chr9_1mb.fa")]
)
def test_real_reads_sent_with_curl_give_sites_and_reads(lab, data, run, bam, fasta):
    def curl(route, *options):
        command = [program("curl"), "-sS", "--fail-with-body", "-H", f"Authorization: Bearer {lab.token}"]
        return subprocess.check_output([*command, *options, f"{lab.url}/api/v1{route}"])

    paths = {"alignments": data / "editing/reads" / bam, "reference": data / "editing/reads" / fasta}
    for path in paths.values():
        curl("/files", "-F", f"file=@{path}")
    request = {
        "kind": "editing",
        "inputs": {"alignments": bam, "reference": fasta},
        "params": {"reads": "candidates"},
    }
    id = json.loads(curl("/analyses", "--json", json.dumps(request)))["id"]
    assert json.loads(curl(f"/analyses/{id}?wait=500"))["status"] == "succeeded"
    local = run("editing", **paths, reads="candidates")
    for table in ("sites", "reads"):
        assert json.loads(curl(f"/analyses/{id}/tables/{table}?limit=5"))["rows"]
        assert (
            curl(f"/analyses/{id}/tables/{table}?format=tsv") == (local.folder / f"{table}.tsv").read_bytes()
        )


def test_submit_gives_the_files_of_run(lab, run, simulated, tmp_path):
    sheet = tmp_path / "samples.tsv"
    (tmp_path / "reads.bam").symlink_to(simulated["alignments"])
    sheet.write_text("sample\tcondition\talignments\nliver\twt\treads.bam\n")
    flags = [f"--samples={sheet}", f"--reference={simulated['reference']}", f"--out={tmp_path / 'out'}"]
    assert lab.start("submit", "editing", f"--url={lab.url}", *flags, EPIPORE_TOKEN=lab.token).wait() == 0
    local = run("editing", samples=sheet, reference=simulated["reference"]).folder
    assert {path.name for path in local.iterdir()} == {path.name for path in (tmp_path / "out").iterdir()}
    for name in ("sites.tsv", "reads.tsv", "summary.json"):
        assert (tmp_path / "out" / name).read_text() == (local / name).read_text()


def test_the_api_has_loaded_no_science(lab, analysis):
    [checker] = [child for child in lab.server.children() if "forkserver" in " ".join(child.cmdline())]
    libraries = " ".join(mapped.path for process in (lab.server, checker) for mapped in process.memory_maps())
    assert "pysam" in libraries
    assert "llvmlite" not in libraries
    assert "libtorch" not in libraries
