"""A short, seeded run of each kind in benchmarks/robustness."""

import shutil

import pytest

from benchmarks.robustness import graphs, load, readers, report, schema

AT_REST = {"queue": 0, "buffered": 0, "used": 0, "reserved": 0, "resident": 0}


@pytest.mark.slow
def test_schemathesis():
    pytest.importorskip("schemathesis")
    paths = "^/(v2/models/.name./infer|v2$|v1/(tensors|graphs/run|device|ops/pad/run))"
    result = schema.run(examples=10, parts=[paths], phases="examples,fuzzing")
    assert result["faults"] == []
    assert result["counts"]["200"] > 5 and result["counts"]["400"] > 5


@pytest.mark.slow
def test_atheris():
    pytest.importorskip("atheris")
    result = readers.run(inputs=10_000)
    assert result["faults"] == []
    assert result["edges"] > 1000


def test_hostile_graphs_are_planned_or_refused():
    counts, faults = graphs.one_batch("planned", 2000, 500)
    assert faults == []
    assert 100 < counts["valid"] < 400


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["device", "oclgrind"])
def test_hostile_graphs_run(stage):
    if stage == "oclgrind" and not shutil.which("oclgrind"):
        pytest.skip("needs oclgrind")
    counts, faults = graphs.one_batch(stage, 0, 30)
    assert faults == []
    assert counts["checked"] > 0


@pytest.mark.slow
def test_soak():
    result = load.soak(requests=4000, rounds=2, flags=["--staging"])
    assert result["faults"] == []
    assert min(result["counts"][kind] for kind in ("good", "bad", "cut_off")) > 100
    first, last = result["samples"]
    assert AT_REST.items() <= last.items()
    assert last["files"] <= first["files"] + 4


@pytest.mark.slow
def test_overload():
    result = load.overload(requests=1000, callers=80, rounds=1, flags=["--max-queue", "32"])
    assert result["faults"] == []
    assert result["counts"]["refused"] > 0 and result["counts"]["good"] > 0
    assert result["client"]["calls"] == 240
    assert AT_REST.items() <= result["samples"][-1].items()


@pytest.mark.parametrize("page", report.PAGES, ids=lambda page: page.name)
def test_the_figures_in_the_docs_are_those_of_the_raw_results(page):
    assert page.read_text() == report.filled(page), "run python -m benchmarks.robustness report"
