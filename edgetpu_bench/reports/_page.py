"""One HTML page: the verdict, the date, the warnings and a table of all models, and then the details."""

import base64
import datetime
import html
import re
from collections.abc import Iterable, Iterator, Sequence

from feedline.edgetpu_bench._results import Comparison, ModelResult, Run, parts_of, warnings_of
from feedline.edgetpu_bench._soak import Soak
from feedline.edgetpu_bench.reports import _plots, _tables

_MOST_CHANGES = 100

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<style>
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem;
  color: #1c2430; overflow-wrap: anywhere }
h1 { font-size: 1.6rem; margin: 0 0 .4rem } h2 { font-size: 1.1rem; margin: 2rem 0 .5rem }
h3 { font-size: 1rem; margin: 1rem 0 0 } p { margin: .3rem 0 } .table { overflow-x: auto }
table { border-collapse: collapse; margin: .5rem 0; font-variant-numeric: tabular-nums }
td, th { padding: .2rem .7rem; border-bottom: 1px solid #d5dae1; text-align: right; overflow-wrap: normal }
td img { float: left; margin-right: .7rem }
td:first-child, th:first-child { text-align: left; padding-left: 0; overflow-wrap: anywhere; min-width: 7rem }
.Warning, .inconclusive { color: #8a5300 } .Failed, .regression { color: #b3261e }
.improvement, .unchanged { color: #17692f } .baseline { color: #c25e00 } .candidate { color: #1f66b3 }
svg { width: 30rem; max-width: 100%; font-size: 11px; text-anchor: middle }
svg line { stroke: #d5dae1 } svg text { fill: #4a5565 }
svg path { fill: none; stroke: currentColor; stroke-width: 2; stroke-linecap: round }
svg .area { fill: currentColor; fill-opacity: .25; stroke-width: 1 }
svg .dots { stroke-width: 2.5; opacity: .6 }
</style>"""

_STYLED = ("Warning", "Failed", "regression", "improvement", "unchanged", "inconclusive")

# A model's baseline and its candidate. Either may be missing.
Pair = tuple[ModelResult | None, ModelResult | None]


def page(result: Run | Comparison | Soak) -> str:
    """Returns the page."""
    parts = _of_soak(result) if isinstance(result, Soak) else _of_models(*parts_of(result))
    return "\n".join([_HEAD, *parts, "</html>\n"])


def _of_soak(soak: Soak) -> Iterator[str]:
    heading, rows, remarks = _tables.of_soak(soak)
    verdict = "Failed" if soak.error else "Throttled" if soak.throttled else "Not throttled"
    yield from _title(f"Soak: {verdict.lower()}", "Failed" * (verdict != "Not throttled"))
    yield from _paragraphs([f"Measured on {_date(soak.created)}: {heading}.", *remarks])
    yield from _plots.of_soak(soak)
    yield _table(rows)


def _of_models(run: Run | None, comparison: Comparison | None) -> Iterator[str]:
    before, after = comparison.stored if comparison else (None, None)
    after = run or after
    pairs = _pairs(before, after, comparison)
    if comparison:
        yield from _title(_tables.verdict_of(comparison), comparison.verdict)
        yield from _paragraphs(_tables.reasons_of(comparison))
    else:
        failed = sum(bool(model and model.error) for _, model in pairs.values())
        title = f"Model latency: {len(pairs) - failed} of {len(pairs)} measured"
        yield from _title(title, "Failed" * bool(failed))
    facts = [f"Measured on {_date(after.created)}."] if after else [f"Compared on {_date(None)}."]
    facts += [f"The baseline is from {_date(before.created)}."] if before else []
    facts += [f"The reference is {after.reference}."] if after and after.reference else []
    warnings = warnings_of(after) if after else []
    warnings += comparison.warnings if comparison else ()
    yield from _paragraphs([" ".join(facts), *([_tables.machine_of(after)] if after else [])])
    yield from _paragraphs(f"Warning: {each}" for each in dict.fromkeys(warnings))
    yield _table(_overview(pairs, comparison))
    last: list[str] = []  # The list of examples is long.
    for judgement in comparison.models if comparison else ():
        if judgement.accuracy:
            figures, *changes = _tables.of_accuracy(judgement.accuracy, _MOST_CHANGES)
            yield from _section(figures, "h2")
            for heading, rows, remarks in changes:
                pictures = [each.picture for each in judgement.accuracy.changed]
                last += [f"<h2>{heading}</h2>", _table(rows, pictures), *_paragraphs(remarks)]
    for name, pair in pairs.items():
        yield from _details(name, pair)
    yield from last


def _pairs(before: Run | None, after: Run | None, comparison: Comparison | None) -> dict[str, Pair]:
    if comparison and after and after is comparison.measured:  # Two models, or the one that failed.
        *baseline, candidate = after.models
        return {comparison.models[0].name: (next(iter(baseline), None), candidate)}
    old, new = ({each.name: each for each in run.models} if run else {} for run in (before, after))
    judged = [each.name for each in comparison.models] if comparison else []
    return {name: (old.get(name), new.get(name)) for name in [*judged, *new]}


def _overview(pairs: dict[str, Pair], comparison: Comparison | None) -> list[list[str]]:
    def median(model: ModelResult | None) -> str:
        if model and (latency := model.latency):
            return _tables.duration(latency.p50)
        return "Failed" if model else "-"

    judged = {each.name: each for each in comparison.models} if comparison else {}
    gated = [*_tables.verdict_header(comparison), "Baseline p50"] if comparison else []
    rows = [["Model", *gated, "Candidate p50" if gated else "p50", "Runs on"]]
    for name, (old, new) in pairs.items():
        verdict = _tables.verdict_row(judged[name]) if name in judged else ["not judged", "-"]
        cells = [*verdict, median(old)] if comparison else []
        rows.append([name, *cells, median(new), (new and new.placement) or "-"])
    return rows


def _details(name: str, pair: Pair) -> Iterator[str]:
    old, new = pair
    if old and new:
        yield f"<h2>{html.escape(name)}</h2>"
    if old and new and old.trials and new.trials:
        yield '<p><b class="baseline">&#9632; Baseline</b> <b class="candidate">&#9632; Candidate</b></p>'
        yield from _plots.of_latency([old, new])
    for role, model in zip(("Baseline", "Candidate"), pair, strict=True):
        if model and old and new:
            yield from _section(_tables.of_model(model)._replace(heading=role), "h3")
        elif model:
            yield from _section(_tables.of_model(model), "h2")
            yield from _plots.of_latency([model]) if model.trials else ()


def _title(text: str, style: str) -> list[str]:
    return [f"<title>{text}</title>", f'<h1 class="{style}">{text}</h1>']


def _section(section: _tables.Section, tag: str) -> list[str]:
    heading = f"<{tag}>{html.escape(section.heading)}</{tag}>"
    # The warnings are already at the top of the page.
    remarks = (each for each in section.remarks if not each.startswith("Warning:"))
    return [heading, _table(section.rows), *_paragraphs(remarks)]


def _table(rows: list[list[str]], pictures: Sequence[bytes | None] = ()) -> str:
    """Each row after the header may begin with a picture."""
    lines = []
    for number, row in enumerate(rows):
        # A narrow cell may break before an interval, but not within it.
        cells = (re.sub(r"(?<=[\d%],) (?=[-+\d])| (?=.s$)", "\xa0", cell) for cell in row)
        line = "".join(_element("td" if number else "th", cell) for cell in cells)
        if 0 < number <= len(pictures) and (picture := pictures[number - 1]):
            image = (
                f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(picture).decode()}">'
            )
            line = line.replace(">", f">{image}", 1)
        lines.append(f"<tr>{line}</tr>")
    return f'<div class="table"><table>{"".join(lines)}</table></div>'


def _paragraphs(texts: Iterable[str]) -> list[str]:
    return [_element("p", text) for text in texts]


def _element(tag: str, text: str) -> str:
    word = text.partition(":")[0]
    style = f' class="{word}"' if word in _STYLED else ""
    return f"<{tag}{style}>{html.escape(text)}</{tag}>"


def _date(created: str | None) -> str:
    text = created or datetime.datetime.now().astimezone().isoformat(timespec="seconds")
    return text.replace("T", " at ", 1)
