"""The web pages, in headless Chromium."""

import re

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from models.catalog import DECLARATIONS
from tests.needs import program
from tests.service.conftest import open_lab
from tests.service.lab import refused

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with open_lab("embedded", tmp_path_factory.mktemp("lab")) as lab:
        yield lab.serve("--concurrency=1")


@pytest.fixture(scope="module")
def browser():
    executable = program("chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=executable, args=QUIET) as browser,
    ):
        expect.set_options(timeout=60_000)
        yield browser


@pytest.fixture
def page(browser, server):
    """Signed in by the keyboard. A script error or a broken content policy fails the test."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on(
            "console",
            lambda message: "Content Security Policy" in message.text and faults.append(message.text),
        )
        page.on(
            "dialog", lambda dialog: dialog.accept() if dialog.type != "alert" else faults.append("alert")
        )
        page.goto(server.url)
        expect(page.get_by_label("Token")).to_be_focused()
        page.keyboard.type(server.token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Analyses")).to_be_visible()
        yield page
    # plotly.js brings one style sheet, for maps, which epipore does not draw.
    assert len(faults) <= 1 and all("inline style" in fault for fault in faults), faults


def test_from_upload_to_result(page, server, simulated):
    page.get_by_role("link", name="Upload your files").click()
    page.locator("input[type=file]").set_input_files(list(simulated.values()))
    expect(page.get_by_role("cell", name="fasta", exact=True)).to_be_visible()
    expect(page.get_by_role("cell", name="bam", exact=True)).to_be_visible()
    expect(page.get_by_text("kB in use")).to_be_visible()
    page.get_by_role("link", name="New analysis").click()
    page.get_by_role("link", name=re.compile("^editing")).click()
    page.get_by_role("button", name="Run").click()
    expect(page.get_by_role("alert")).to_contain_text("needs the input 'alignments'")
    page.locator("fieldset[name=alignments]").get_by_role("checkbox").check()  # the only file that fits
    page.get_by_label("Name (optional)").fill(MARKUP)
    page.get_by_label("min depth").fill("25")
    page.get_by_role("button", name="Show curl").click()
    expect(page.get_by_role("dialog")).to_contain_text('"params":{"min_depth":25}')
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Run").click()

    expect(page.get_by_role("heading", name=MARKUP)).to_be_visible()
    expect(page.locator(".js-plotly-plot").first).to_be_visible(timeout=150_000)
    called = server.rows(page.url.rpartition("/")[2], "sites", called=True, sort="-level")
    page.get_by_role("button", name="Called only").click()
    expect(page.get_by_label("Filter called")).to_have_value("yes")
    for _ in range(2):
        page.get_by_role("button", name="level", exact=True).click()
    expect(page.locator(".rows tbody tr")).to_have_count(len(called))
    expect(page.locator(".rows tbody tr").first).to_contain_text(str(called[0]["position"]))
    with page.expect_download() as download:
        page.get_by_role("link", name="TSV").click()
    assert download.value.path().read_text().count("\n") == 1 + len(called)
    page.get_by_label("Filter depth").fill("deep")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("cannot take 'deep'")

    with page.expect_download() as download:
        page.get_by_role("link", name="Download report").click()
    report = page.context.new_page()
    report.route("**/*", lambda route: route.abort())
    report.set_content(download.value.path().read_text(encoding="utf-8"))
    expect(report.locator(".js-plotly-plot").first).to_be_visible()
    expect(report.get_by_text("Please cite")).to_be_visible()


def test_a_dropped_file_resumes_after_a_reload(page, server):
    size, parts = 20 << 20, []
    drop = f"""() => {{
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array({size}).fill(65)], "run.txt", {{lastModified: 1}}));
        dispatchEvent(new DragEvent("drop", {{dataTransfer}}));
    }}"""
    page.on(
        "request",
        lambda request: request.method == "PATCH" and parts.append(request.headers["upload-offset"]),
    )
    page.route(
        "**/uploads/*",
        lambda route: (
            route.continue_() if route.request.headers.get("upload-offset", "0") == "0" else route.abort()
        ),
    )
    page.get_by_role("link", name="Files", exact=True).click()
    expect(page.get_by_text("Drop BAM")).to_be_visible()
    page.evaluate(drop)
    expect(page.get_by_text("interrupted; trying again")).to_be_visible()
    page.unroute("**/uploads/*")
    page.reload()
    expect(page.get_by_text("Drop BAM")).to_be_visible()
    page.evaluate(drop)
    expect(page.get_by_role("link", name="run.txt")).to_be_visible()
    assert parts.count("0") == 1
    assert [file["size"] for file in server.http.get("/files?name=run.txt").json()["items"]] == [size]


def test_every_kind_has_a_form(page, server):
    project = server.http.get("/me").json()["project"]
    for name in DECLARATIONS:
        page.goto(f"{server.url}/#/{project}/new/{name}")
        expect(page.get_by_role("heading", name=name, exact=True)).to_be_visible()
        expect(page.get_by_label("seed")).to_have_value("0")
        assert not page.locator("details [name=alignments]").count()


def test_an_administrator_lets_a_viewer_in(page, server):
    page.get_by_role("link", name="Users").click()
    page.get_by_label("Name").fill("ada")
    page.keyboard.press("Enter")
    token = page.get_by_role("dialog").locator("pre").inner_text()
    page.keyboard.press("Escape")
    page.get_by_role("link", name="Members").click()
    page.get_by_label("User", exact=True).fill("ada")
    page.get_by_label("Role").select_option("viewer")
    page.get_by_role("button", name="Save").first.click()
    expect(page.get_by_role("cell", name="ada")).to_be_visible()
    page.get_by_role("link", name="Samples").click()
    page.get_by_text("Save a sample").click()
    page.get_by_label("name", exact=True).fill("liver")
    page.keyboard.press("Enter")
    expect(page.get_by_role("cell", name="liver")).to_be_visible()

    page.get_by_role("button", name="Sign out").click()
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("cell", name="liver")).to_be_visible()
    expect(page.get_by_text("Save a sample")).to_have_count(0)
    expect(page.get_by_role("link", name="Users")).to_have_count(0)
    page.get_by_role("link", name="Tokens").click()
    page.get_by_role("button", name="Revoke").click()
    expect(page.get_by_role("button", name="Sign in")).to_be_visible()


def test_the_cookie_is_hidden_and_changes_nothing_from_another_site(page, server):
    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")
    assert server.token not in cookie["value"] + page.evaluate(
        "JSON.stringify([localStorage, sessionStorage])"
    )
    with httpx.Client(base_url=f"{server.url}/api/v1", cookies={cookie["name"]: cookie["value"]}) as forger:
        assert "own pages" in refused(forger.post("/projects", json={"name": "forged"}), 403)
        assert forger.get("/me").is_success
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("button", name="Sign in")).to_be_visible()
        assert forger.get("/me").status_code == 401
