"""/docs, with no internet."""

import json
import re
import shutil
from urllib.parse import urljoin

import httpx
import pytest


def test_the_page_and_its_files_come_from_the_server_and_need_no_token(guarded):
    with httpx.Client(trust_env=False) as stranger:
        page = stranger.get(f"{guarded.url}/docs")
        links = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", page.text)
        assert len(links) == 4
        for link in links:
            assert urljoin(str(page.url), link).startswith(guarded.url)
            assert stranger.get(urljoin(str(page.url), link)).status_code == 200


@pytest.mark.parametrize(
    "path", ["/docs/%2e%2e/__init__.py", "/docs/%2e%2e/v1/device", "/docs/%00", "/docs/" + "a" * 999]
)
def test_the_open_path_leads_to_nothing_else(guarded, path):
    assert httpx.get(guarded.url + path, trust_env=False).status_code == 404


@pytest.mark.slow
def test_an_operator_runs_from_a_real_browser(guarded):
    playwright = pytest.importorskip("playwright.sync_api")
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("needs chromium")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"]).new_page()
        page.set_default_timeout(120_000)
        requested, problems = [], []
        page.on("request", lambda request: requested.append(request.url))
        page.on("pageerror", lambda error: problems.append(error.message))
        page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        page.goto(f"{guarded.url}/docs")

        def execute(path):
            """The status and the body, as the page shows them."""
            operation = page.locator(".opblock", has=page.locator(f'[data-path="{path}"]'))
            if "is-open" not in operation.get_attribute("class"):
                operation.locator(".opblock-summary-control").click()
            else:
                operation.get_by_role("button", name="Clear").click()
            operation.get_by_role("button", name="Execute").click()
            shown = operation.locator(".live-responses-table .response")
            status = shown.locator(".response-col_status").inner_text()
            return status, json.loads(shown.locator(".highlight-code pre").inner_text())

        assert execute("/v1/ops/argmax/run")[0] == "401"
        page.locator(".auth-wrapper .authorize").click()
        page.locator(".auth-container input").fill("sesame")
        page.get_by_role("button", name="Apply credentials").click()
        page.get_by_role("button", name="Close", exact=True).click()
        status, answer = execute("/v1/ops/argmax/run")
        assert (status, answer["outputs"]["y"]["data"]) == ("200", [1, 0])
        status, answer = execute("/v2/models/{name}/infer")
        assert (status, answer["outputs"][0]["data"]) == ("200", [1, 0])
        assert page.locator(".errors-wrapper").count() == 0
    assert problems == []
    assert [url for url in requested if not url.startswith((guarded.url, "data:", "blob:"))] == []
