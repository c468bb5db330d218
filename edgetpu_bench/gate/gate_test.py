"""The gate and the files around it, on made-up measurements."""

import csv
import dataclasses
import html.parser
import io
import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest

from feedline import core, edgetpu_bench
from feedline.edgetpu_bench import Machine, ModelResult, Run, Trial
from feedline.edgetpu_bench.gate import _baselines, _gate, _reference
from feedline.tools.testing import command

MACHINE = Machine("x86_64", None, "Some processor", 2, False, None, None, None, ())


def trials(rng, ms=1.0, machine=1.0, noise=0.005, count=6):
    def trial(level):
        samples = ms * level * (1 + 0.002 * rng.random(80))
        return Trial(
            2,
            3,
            tuple(samples.tolist()),
            tuple((samples + 0.25).tolist()),
            4,
            ((machine,) * 2,) * 20,
            40,
            5,
        )

    return tuple(map(trial, rng.lognormal(0, noise, count).tolist()))


def made(*names, seed=0, **options):
    rng = np.random.default_rng(seed)
    models = tuple(
        ModelResult(name, (name,), placement="cpu", trials=trials(rng, **options)) for name in names
    )
    return Run("2026-01-02T03:04:05+00:00", MACHINE, models)


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ({"ms": 1.02}, "unchanged"),
        ({"ms": 1.1}, "regression"),
        ({"ms": 0.9}, "improvement"),
        ({"ms": 1.05}, "inconclusive"),
        ({"noise": 0.2}, "inconclusive"),
        ({"ms": 1.5, "count": 1}, "inconclusive"),
        ({"ms": 1.3, "machine": 1.3}, "inconclusive"),
        ({"ms": 1.15, "machine": 1.1}, "inconclusive"),
        ({"ms": 1.0, "machine": 0.8}, "inconclusive"),
        ({"ms": 3.0, "machine": 1.1}, "regression"),
    ],
)
def test_stored_runs(options, verdict):
    found = edgetpu_bench.compare(made("m"), made("m", seed=1, **options))
    assert (found.verdict, found.failed) == (verdict, verdict == "regression")
    assert found.models[0].ratio == pytest.approx(
        options.get("ms", 1), rel=0.01 + options.get("noise", 0)
    )


def test_turns_cancel_what_falls_on_both_models():
    rng = np.random.default_rng(0)
    loads = [np.repeat(rng.choice([1, 1.7], 20), 4) * rng.uniform(1, 2) for _ in range(6)]

    def loaded(ms):
        return [
            dataclasses.replace(t, samples_ms=tuple(t.samples_ms * load))
            for t, load in zip(trials(rng, ms), loads, strict=True)
        ]

    assert [_gate.paired("m", loaded(1), loaded(ms), 0.05).verdict for ms in (1, 1.1)] == [
        "unchanged",
        "regression",
    ]


def test_missing_new_and_foreign(tmp_path):
    edgetpu_bench.write_json(made("a", "b"), tmp_path / "old.json")
    edgetpu_bench.write_json(made("a", "c"), tmp_path / "new.json")
    files = ["edgetpu", "compare", tmp_path / "old.json", tmp_path / "new.json", "--json=-"]
    found = json.loads(command(*files).stdout)
    assert [(m["name"], m["verdict"], m["ratio"]) for m in found["models"]] == [
        ("a", "unchanged", 1),
        ("b", "regression", None),
    ]
    assert (found["verdict"], "c is not in the baseline" in found["warnings"][0]) == (
        "regression",
        True,
    )
    command(*files, "--enable_assertion", status=1)
    foreign = dataclasses.replace(
        made("a", ms=0.1), machine=dataclasses.replace(MACHINE, name="rp4b")
    )
    found = edgetpu_bench.compare(foreign, made("a"))
    assert (found.verdict, "other hardware" in found.warnings[0]) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-40], "not a complete result file"),
        (lambda text: "[]", "not the result file of a run"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "Upgrade feedline"),
        *(
            (
                lambda text, value=value: text.replace('"version": 1', f'"version": {value}'),
                f"must be the number 1, without quotes, and is {found}(?!.*Upgrade)",
            )
            for value, found in {'"1"': "'1'", "null": "missing", "0": "0"}.items()
        ),
        (lambda text: text.replace('"block": 4', '"block": 7'), "do not fill their blocks"),
        (lambda text: text.replace('"load_ms": 2,', '"load_ms": NaN,'), "not a positive number"),
        (lambda text: text.replace('"cores": 2', '"cores": "2"'), "/machine/cores is '2'"),
    ],
)
def test_damaged_result_files(tmp_path, change, message):
    (tmp_path / "r.json").write_text(change(edgetpu_bench.as_json(made("m"))))
    with pytest.raises(core.DataError, match=f"r.json.*{message}"):
        edgetpu_bench.load_baseline(tmp_path / "r.json")


def test_version_1_still_opens(tmp_path):
    trial = {
        "load_ms": 2,
        "first_ms": 3,
        "samples_ms": [1, 1.5],
        "with_copy_ms": [2],
        "block": 2,
        "yardstick_ms": [[1, 2]],
    }
    model = {
        "name": "m",
        "paths": ["m"],
        "sha256": ["00"],
        "placement": "cpu",
        "setup": {},
        "trials": [trial],
        "warnings": [],
    }
    machine = {
        "name": "x86_64",
        "processor": "p",
        "cores": 2,
        "emulated": False,
        "accelerators": [],
    }
    stored = {
        "format": "feedline.edgetpu_bench.run",
        "version": 1,
        "created": "2026-01-02T03:04:05+00:00",
        "machine": machine,
        "models": [model],
        "warnings": [],
    }
    (tmp_path / "r.json").write_text(json.dumps(stored), "utf-8-sig")
    assert edgetpu_bench.load_run(tmp_path / "r.json").models[0].latency.mean.value == 1.25


FORMS = {
    "original": "MODEL INFERENCE_TIME\r\n|a b.tflite| 2.5\r\nc.tflite 1211.\r\n",
    "commas": "\ufeffMODEL,INFERENCE_TIME\na b.tflite,2.5\n\n,\nc.tflite,1211",
    "semicolons": "sep=;\nOur times;;\nModel;Inference time (ms);\na b.tflite;2,5;\nc.tflite;1.211,0;\n",
    "tabs": "# measured\nINFERENCE_TIME\tNOTE\tMODEL\n2.5\t\ta b.tflite\n1,211\told\tc.tflite\n",
    "quoted": '"MODEL","INFERENCE_TIME"\n"a b.tflite","2,5"\n"c.tflite","1211"\n',
    "one column": '"MODEL INFERENCE_TIME",\n"|a b.tflite| 2.5",\nc.tflite 1211,\n',
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("form", FORMS)
def test_references_as_people_save_them(form, encoding):
    text = FORMS[form] if encoding == "utf-8" else FORMS[form].lstrip("\ufeff")
    rows = _reference.parse_reference("r.csv", text.encode(encoding), encoding).rows
    assert [(row.name, row.milliseconds) for row in rows] == [
        ("a b.tflite", 2.5),
        ("c.tflite", 1211),
    ]


@pytest.mark.parametrize(
    ("text", "models", "detail"),
    [
        *(
            (f"MODEL {column} INFERENCE_TIME\na.tflite x 3", ("a.tflite",), "x")
            for column in ("IMAGE", "IMAGE_NAME", "DATA_SET")
        ),
        ("MODELS INFERENCE_TIME,\na.tflite,b.tflite 3", ("a.tflite", "b.tflite"), None),
        ('MODELS,INFERENCE_TIME\n"a.tflite,b.tflite",3', ("a.tflite", "b.tflite"), None),
        ("MODELS,INFERENCE_TIME\na.tflite,b.tflite,3", ("a.tflite", "b.tflite"), None),
    ],
)
def test_every_header(text, models, detail):
    assert _reference.parse_reference("r.csv", text.encode()).rows == (
        _reference.Row(models, detail, 3),
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("MODEL DATA_SET TRAINING_TIME\na x 3", "training times"),
        ("a 3", "no line names the columns"),
        ("", "no line names the columns"),
        ('MODEL,INFERENCE_TIME,NOTE\na.tflite,1,"x\nb.tflite,2,y', "line 2 opens a quote"),
        ("MODEL INFERENCE_TIME", "lists no model"),
        ("MODEL,INFERENCE_TIME\na,2,5", "line 2 has 3 cells"),
        ("MODEL;INFERENCE_TIME\na;1,211", "line 2: it is ambiguous"),
        ("MODEL INFERENCE_TIME\na 0", "line 2: '0' is not a time"),
        ("MODEL INFERENCE_TIME\na 1\na 2", "line 3.*another time"),
    ],
)
def test_unusable_references(text, message):
    with pytest.raises(core.DataError, match=f"r.csv.*{message}"):
        _reference.parse_reference("r.csv", text.encode())


@pytest.mark.parametrize(
    ("suffix", "row"),
    [
        *(
            (".tflite", row)
            for row in ("Total,2", "Gesamt,2", "Average:,1", "Total,,", "Slow ones")
        ),
        ("", "Grand total,2"),
    ],
)
def test_a_row_that_is_no_model_is_passed_over_and_named(tmp_path, suffix, row):
    (path := tmp_path / "r.csv").write_text(
        f"MODEL,INFERENCE_TIME\na{suffix},1\nb{suffix},1\n{row}"
    )
    (plain := tmp_path / "p.csv").write_text(f"MODEL,INFERENCE_TIME\na{suffix},1\nb{suffix},1")
    for pair in ((path, made(f"a{suffix}", f"b{suffix}")), (path, plain), (plain, path)):
        found = edgetpu_bench.compare(*pair)
        assert (found.verdict, len(found.models)) == ("unchanged", 2)
        assert found.warnings == (
            f"{path}, line 4: {row.split(',')[0]!r} is not a model, so the row is skipped.",
        )


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ({"libedgetpu_sha256": "a"}, {"libedgetpu_sha256": "b"}, "inconclusive"),
        (
            {"libedgetpu": "RuntimeVersion(13)"},
            {"libedgetpu": "RuntimeVersion(14)"},
            "inconclusive",
        ),
        ({"clock": "max"}, {"clock": "high", "clock_asked": "max"}, "inconclusive"),
        ({"clock": "default"}, {"clock": "max", "libedgetpu_sha256": "b"}, "regression"),
    ],
)
def test_another_library_is_no_regression_of_the_model(old, new, verdict):
    runs = [
        dataclasses.replace(run, models=(dataclasses.replace(run.models[0], setup=setup),))
        for run, setup in ((made("m"), old), (made("m", ms=2), new))
    ]
    found = edgetpu_bench.compare(*runs)
    assert (found.verdict, bool(found.warnings)) == (verdict, verdict == "inconclusive")


def test_the_page_starts_with_what_matters_and_draws_both_on_one_axis(tmp_path):
    new = dataclasses.replace(
        made("a", "c", ms=2), created="2027-08-09T10:11:12", warnings=("Hot.",)
    )
    edgetpu_bench.write_html(edgetpu_bench.compare(made("a", "b"), new), tmp_path / "p.html")
    top, details = (tmp_path / "p.html").read_text().partition("<h1")[2].split("<h2>", 1)
    places = [
        top.index(words) for words in ("regression", "2027-08-09", "2026-01", "Hot.", "<table")
    ]
    assert places == sorted(places)
    rows = re.findall(r"<tr><td>(\w)</td><td.*?>(.*?)</td>", top)
    assert rows == [("a", "regression"), ("b", "regression"), ("c", "not judged")]
    plot = ElementTree.fromstring(re.search("<svg.*?</svg>", details)[0])
    peaks = {
        path.get("class").split()[0]: min(
            (float(y), float(x)) for x, y in re.findall(r"([\d.]+) ([\d.]+)", path.get("d"))
        )[1]
        for path in plot.iter("path")
    }
    ticks = {t.text: float(t.get("x")) for t in plot.iter("text") if t.get("y") == "178"}
    assert peaks == pytest.approx({"baseline": ticks["1"], "candidate": ticks["2"]}, abs=10)


def test_the_old_rule_fails_on_either_side(tmp_path):
    path = tmp_path / "inference_reference_rp4b.csv"
    path.write_text("MODEL INFERENCE_TIME\na 0.76\nb 0.78\nc 1.42\nd 1.44\ne_edgetpu 1\n")
    found = edgetpu_bench.compare(path, made("a", "b", "c", "d", "e_edgetpu", noise=0))
    assert [(m.verdict, m.failed) for m in found.models] == [
        ("regression", True),
        ("unchanged", False),
        ("unchanged", False),
        ("improvement", True),
        ("inconclusive", False),
    ]
    assert "other hardware (rp4b)" in found.warnings[0]
    assert _baselines.for_machine(tmp_path, "rp4b") == path
    with pytest.raises(FileNotFoundError, match="It has: inference_reference_rp4b.csv"):
        _baselines.for_machine(tmp_path, "other_aarch64")


def test_emulated_times_are_never_held_against_a_boards(tmp_path):
    run = dataclasses.replace(made("a"), machine=dataclasses.replace(MACHINE, emulated=True))
    (board := tmp_path / "board.csv").write_text("MODEL INFERENCE_TIME\na 0.1")
    written = edgetpu_bench.write_csv(run, tmp_path / "plain.csv")
    for pair in ((board, run), (board, written), (written, made("a", ms=9))):
        assert edgetpu_bench.compare(*pair).verdict == "inconclusive"


NAMES = ["#2", "=1+1", "<script>alert(1)</script>&amp;", "a,@b;-c '+d|\"e", "\x1b[2J\N{SNOWMAN}"]


def test_names_stay_text_in_every_report(tmp_path):
    run = made(*NAMES)
    run = dataclasses.replace(run, comparison=edgetpu_bench.compare(made(*NAMES, ms=0.5), run))
    written = edgetpu_bench.write_csv(run, tmp_path)
    assert written.endswith("basic_engine_benchmarks_x86_64_20260102-030405.csv")
    assert [row.name for row in edgetpu_bench.load_baseline(written).rows] == NAMES
    with open(written, newline="") as file:
        text = file.read()
    for separator in " ,;":
        cells = [cell for row in csv.reader(io.StringIO(text), delimiter=separator) for cell in row]
        assert not any(re.match("[-=+@]", cell) for cell in cells)

    edgetpu_bench.write_junit(run, tmp_path / "r.xml")
    suite = ElementTree.parse(tmp_path / "r.xml").find("testsuite")
    assert [case.get("name") for case in suite.iter("testcase")] == [*NAMES[:4], r"\x1b[2J☃"]
    assert (suite.get("tests"), suite.get("failures")) == ("5", "5")

    edgetpu_bench.write_html(run, tmp_path / "r.html")
    tags, words, parser = [], [], html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), words.append
    parser.feed((tmp_path / "r.html").read_text())
    assert set(NAMES) <= set(words)
    assert [tag for tag, _ in tags].count("svg") == 10
    assert not any(
        tag == "script" or {"src", "href"} & dict(attributes).keys() for tag, attributes in tags
    )


def test_a_reference_that_is_not_utf_8_needs_its_encoding(tmp_path):
    (path := tmp_path / "r.csv").write_text("MODEL;INFERENCE_TIME\nщит.tflite;2,5\n", "cp1251")
    for start in (["compare", path, path], ["run", "--reference", path]):
        assert re.search("r.csv, line 2 .*--encoding", command("edgetpu", *start, status=2).stderr)
    assert "щит.tflite" in command("edgetpu", "compare", path, path, "--encoding=cp1251").stdout
    flags = ["--reference", path, "--encoding=cp1251", "--csv", tmp_path / "out.csv"]
    assert "щит.tflite" in command("edgetpu", "run", *flags, status=2).stdout
    assert (tmp_path / "out.csv").exists()


def test_a_result_file_may_be_in_utf_16(tmp_path):
    (path := tmp_path / "result").write_text(edgetpu_bench.as_json(made("m")), "utf-16")
    assert edgetpu_bench.load_baseline(path) == made("m")
