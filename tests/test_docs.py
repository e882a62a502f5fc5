"""The examples in README.md and docs/ run, and their links lead somewhere.

A page's `python` blocks run in order in one namespace, with FAROP_URL set to a live server and a temporary folder as
the working directory. So do its `sh` blocks that start with curl, or with farop run, info or ops. An answer with
an error status fails the test, unless the block's comment names that status.
"""

import ast
import asyncio
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest

import farop
from benchmarks.kernels import report

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
DEFAULT_URL = "http://127.0.0.1:8000"
OPTIONAL = ("ray", "tritonclient")
BLOCK = re.compile(r"^(?P<indent> *)```(?P<language>[^\n]*)\n(?P<code>.*?)^(?P=indent)```", re.M | re.S)
COMMAND = re.compile(r"(#.*\n)*(curl|farop (run|info|ops))\b")
PRELUDE = """
set -euo pipefail
curl() { command curl --write-out '%{stderr}\\nstatus %{http_code}\\n' "$@"; }
farop() { "$PYTHON" -m farop "$@"; }
"""


def examples(page):
    """The line, language and code of each block that is to be run."""
    text = page.read_text()
    for block in BLOCK.finditer(text):
        code = re.sub(f"^{block['indent']}", "", block["code"], flags=re.M)
        if block["language"] == "python" or (block["language"] == "sh" and COMMAND.match(code)):
            yield text.count("\n", 0, block.start("code")), block["language"], code


def run_python(page, line, code, namespace):
    compiled = compile("\n" * line + code, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if inspect.iscoroutine(running := eval(compiled, namespace)):
        asyncio.run(running)


def run_shell(page, line, code):
    environment = os.environ | {"PYTHON": sys.executable}
    done = subprocess.run(
        ["bash", "-c", PRELUDE + code], env=environment, capture_output=True, text=True, errors="replace", timeout=120
    )
    shown = f"{page.name}:{line}\n{code}\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}"
    assert done.returncode == 0, shown
    for status in re.findall(r"^status ([45]\d\d)$", done.stderr, re.M):
        assert re.search(f"#.*{status}", code), shown


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, server, tmp_path, monkeypatch):
    for package in OPTIONAL:
        if any(re.search(rf"^(import|from) {package}\b", code, re.M) for _, _, code in examples(page)):
            pytest.importorskip(package)
    monkeypatch.setenv("FAROP_URL", server.url)
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    try:
        for line, language, code in examples(page):
            code = code.replace(DEFAULT_URL, server.url).replace("127.0.0.1:8000", server.url.partition("//")[2])
            if language == "python":
                run_python(page, line, code, namespace)
            else:
                run_shell(page, line, code)
    finally:
        for value in namespace.values():
            if isinstance(value, farop.Client):
                value.close()


def anchors(page):
    headings = re.findall(r"^#+ +(.*)", BLOCK.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for link in re.findall(r"\]\((?![a-z]+:)([^)\s]+)\)", prose):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in readme] == []


def test_the_figures_of_the_performance_page_are_those_of_the_raw_results():
    assert report.PAGE.read_text() == report.page_for(report.load()), "run python -m benchmarks.kernels.report"
