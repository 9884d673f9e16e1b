"""Resumable uploads, registered paths, and links."""

import base64
import hashlib
import shutil
import subprocess

import httpx
import pytest

from tests.needs import program
from tests.service.lab import refused, send_head, until
from tests.service.test_access import TUS, encoded

PART = {**TUS, "Content-Type": "application/offset+octet-stream"}


class TestResumableUploads:
    def begin(self, lab, length, **metadata):
        headers = {
            **TUS,
            "Upload-Length": str(length),
            "Upload-Metadata": encoded(filename="ψ.txt", **metadata),
        }
        return lab.url + lab.http.post("/uploads", headers=headers).raise_for_status().headers["location"]

    def offset(self, lab, url):
        answer = lab.http.head(url, headers=TUS)
        assert answer.headers["cache-control"] == "no-store"
        return int(answer.headers["upload-offset"])

    def test_each_fault_has_the_protocols_status_and_moves_nothing(self, lab):
        assert "sha1" in lab.http.options("/uploads").headers["tus-checksum-algorithm"]
        url = self.begin(lab, 6)
        good = {**PART, "Upload-Offset": "0"}
        wrong_sum = "sha1 " + base64.b64encode(hashlib.sha1(b"xyz").digest()).decode()
        for status, content, changes in [
            (409, b"abc", {"Upload-Offset": "1"}),
            (412, b"abc", {"Tus-Resumable": "0.2.2"}),
            (413, b"abcdefg", {}),
            (415, b"abc", {"Content-Type": "text/plain"}),
            (460, b"abc", {"Upload-Checksum": wrong_sum}),
            (400, b"abc", {"Upload-Checksum": "crc7 AA=="}),
            (401, b"abc", {"Authorization": "Bearer no"}),
        ]:
            answer = lab.http.patch(url, content=content, headers=good | changes)
            refused(answer, status)
            assert (answer.headers["tus-resumable"], self.offset(lab, url)) == ("1.0.0", 0)
        lab.http.patch(url, content=b"abc", headers=good).raise_for_status()
        lab.http.patch(url, content=b"def", headers={**PART, "Upload-Offset": "3"}).raise_for_status()
        file = lab.http.get(f"/files/{url.rpartition('/')[2]}").json()
        assert (file["name"], file["sha256"]) == ("ψ.txt", hashlib.sha256(b"abcdef").hexdigest())
        assert self.offset(lab, url) == 6

    def test_a_broken_connection_keeps_what_arrived(self, lab):
        url = self.begin(lab, 8, sha256=hashlib.sha256(b"12345678").hexdigest())
        fields = {**PART, "Upload-Offset": 0, "Authorization": f"Bearer {lab.token}"}
        headers = "".join(f"{name}: {value}\n" for name, value in fields.items())
        head = f"PATCH {url.removeprefix(lab.url)} HTTP/1.1\nHost: x\n{headers}"
        with send_head(lab, f"{head}Content-Length: 8\nExpect: 100-continue\n\n1234") as connection:
            assert connection.recv(12) == b"HTTP/1.1 100"
            assert (
                lab.http.patch(url, content=b"1", headers={**PART, "Upload-Offset": "0"}).status_code == 423
            )
        until(lambda: self.offset(lab, url) == 4)
        rest = {**PART, "Upload-Offset": "4"}
        answer = until(
            lambda: (sent := lab.http.patch(url, content=b"5679", headers=rest)).status_code != 423 and [sent]
        )
        assert "another SHA-256" in refused(answer[0], 460)
        assert lab.http.head(url, headers=TUS).status_code == 404


class TestRegistration:
    @pytest.fixture
    def folder(self, lab, request):
        folder = lab.root / request.node.originalname
        folder.mkdir()
        return folder

    def register(self, lab, path):
        return lab.http.post("/files/register", json={"path": str(path)})

    def test_a_file_is_used_in_place_until_it_changes(self, lab, folder, simulated, inputs, analysis):
        path = shutil.copyfile(simulated["alignments"], folder / simulated["alignments"].name)
        file = self.register(lab, path).json()
        assert (file["format"], file["size"]) == ("bam", path.stat().st_size)
        request = {"kind": "editing", "inputs": {**inputs, "alignments": file["id"]}, "params": {"seed": 7}}
        id = lab.result(lab.create("/analyses", **request)["id"])["id"]
        assert lab.rows(id, "sites") == lab.rows(analysis["id"], "sites")
        sha256 = until(lambda: lab.http.get(f"/files/{file['id']}").json()["sha256"], poll_s=0.2)
        assert sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
        assert list(folder.iterdir()) == [path]

        path.write_bytes(path.read_bytes())
        assert "has changed" in refused(lab.http.post("/analyses", json=request), 422)
        assert "has changed" in refused(lab.http.get(f"/files/{file['id']}/content"), 422)
        lab.http.delete(f"/files/{file['id']}").raise_for_status()
        assert lab.scalar("SELECT count(*) FROM files WHERE must_unlink AND signature IS NOT NULL") == 0

    def test_nothing_outside_the_roots_can_be_reached(self, lab, folder, tmp_path):
        (tmp_path / "private").write_text("not the lab's")
        (folder / "link").symlink_to(tmp_path / "private")
        outside = [tmp_path / "private", tmp_path / "absent", folder / "link", f"{lab.root}/..", "log.txt"]
        for path in [*outside, lab.folder / "admin-token"]:
            assert "not under an allowed root" in refused(self.register(lab, path), 403)
        for path in (folder, lab.root):
            assert "leads out" in refused(self.register(lab, path), 422)

    def test_a_folder_is_one_input(self, lab, folder):
        (folder / "pod5").mkdir()
        (folder / "pod5/a.pod5").write_text("12345")
        (folder / "again.pod5").symlink_to("pod5/a.pod5")
        file = self.register(lab, folder).json()
        assert (file["format"], file["size"]) == ("folder", 10)
        (folder / "pod5/circle").symlink_to("..")
        assert "circle" in refused(self.register(lab, folder), 422)


class TestLinks:
    def test_samtools_reads_a_region_of_an_output_by_its_link(self, lab, tmp_path):
        pytest.importorskip("mappy")
        from models.simulate.align import example

        inputs = {role: lab.upload(path) for role, path in example(tmp_path).inputs.items()}
        analysis = lab.result(lab.submit("align", inputs))
        url = lab.create(f"/files/{analysis['files']['aligned.bam']['id']}/links")["url"]
        chrom = next(row["chrom"] for row in lab.rows(analysis["id"], "reads") if row["chrom"])
        view = [program("samtools"), "view", url]
        whole = subprocess.check_output(view, cwd=tmp_path, text=True).splitlines()
        region = subprocess.check_output([*view, chrom], cwd=tmp_path, text=True).splitlines()
        assert region == [line for line in whole if line.split("\t")[2] == chrom] != []
        assert httpx.get(url.replace("aligned.bam", "report.html")).status_code == 404
        assert url.split("/")[-2] not in lab.log.read_text()

    def test_a_link_ends_with_its_time_or_its_makers_access(self, lab, inputs):
        route = f"/files/{inputs['reference']}/links"
        short = lab.create(route, expires_in_s=1)["url"]
        shared = lab.user("linker", admin="viewer").post(route).json()["url"]
        answer = httpx.get(shared, headers={"Range": "bytes=0-0"})
        assert (answer.status_code, answer.content) == (206, b">")
        lab.http.delete("/projects/admin/members/linker").raise_for_status()
        assert httpx.get(shared).status_code == 404
        until(lambda: httpx.get(short).status_code == 404, poll_s=0.3)
