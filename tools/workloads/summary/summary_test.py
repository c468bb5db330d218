"""The README's rows, table and chart, from made-up reports."""

from xml.etree import ElementTree

import pytest

from feedline import measure
from feedline.tools.workloads.summary import chart, jobs

MACHINE = {"processor": "Zen", "cores": 2, "instruction set": "avx2"}


def comparison(title, rates):
    ours = rates["feedline"]
    timings = (measure.Timing(name, (rate,), (ours / rate,), None) for name, rate in rates.items())
    return measure.Comparison(title, "rows", tuple(timings))


def report(*results):
    return measure.Report(results, MACHINE)


@pytest.fixture
def rows():
    others = {"feedline, threads=0": 7e6, "bound: a copy": 9e6}
    found = report(
        comparison("records, cold", {"feedline": 50, "slow": 100, "fast": 10}),
        measure.Figure("records: memory", 1, "MB"),
        comparison("records", {"feedline": 6e6, **others, "slow": 1e5, "fast": 2e6}),
        comparison("tokens", {"feedline": 123_456, "Grain": 10_000}),
    )
    return [jobs.row_of("Reading", "records", found), jobs.row_of("Packing", "tokens", found)]


def test_each_job_is_shown_against_its_strongest_peer(rows):
    assert jobs.markdown(rows).splitlines()[2:] == [
        "| Reading | 6 M rows/s | fast | 3.0x | 0.50x (slow) |",
        "| Packing | 123,000 rows/s | Grain | 12x |  |",
    ]


@pytest.mark.parametrize(
    ("titles", "rates", "message"),
    [
        (["records"], {}, "'records' has no peer"),
        (["records, cold"], {"peer": 1}, "one warm comparison"),
        (["records", "more records"], {"peer": 1}, "one warm comparison"),
    ],
)
def test_results_that_give_no_single_row_are_refused(titles, rates, message):
    found = report(*(comparison(title, {"feedline": 1, **rates}) for title in titles))
    with pytest.raises(ValueError, match=message):
        jobs.row_of("Reading", "records", found)


def test_results_of_different_instruction_sets_are_not_mixed():
    assert jobs.machine({"a": report()}) == "Zen, 2 cores, avx2"
    other = measure.Report([], MACHINE | {"instruction set": "avx512"})
    with pytest.raises(ValueError, match="different machines"):
        jobs.machine({"a": report(), "b": other})


def test_the_chart_is_repeatable_and_its_text_is_text(rows):
    drawn = chart.draw(rows, "Zen")
    assert drawn == chart.draw(rows, "Zen")
    texts = {each.text for each in ElementTree.fromstring(drawn).iterfind(".//{*}text")}
    assert {"Reading", "against fast; cold: slow", "3.0x", "0.50x", "12x", "1x"} <= texts
