"""Which jobs the README shows, and how their rows are picked from the benchmarks' reports."""

import dataclasses
from collections.abc import Mapping, Sequence

from feedline import measure

# Other set-ups of feedline, and lower bounds on the time, are contenders but not peers.
_NOT_PEERS = ("feedline", "bound:")

# The README's rows. Each has the component whose benchmark measures it, the flag for that part, and a
# piece of the title of its comparisons.
JOBS = {
    "ImageNet training preprocessing": ("preprocessing", "--recipes=train", ""),
    "ImageNet evaluation preprocessing": ("preprocessing", "--recipes=eval", ""),
    "Shuffled TFDS records": ("tfds_source", "--part=small", ""),
    "Criteo-like records, hashed": ("preprocessing", "--recipes=wide_records", ""),
    "Robot frames, resized and augmented": ("tfds_source", "--part=frames", "augmented"),
    "Robot frames, only decoded": ("tfds_source", "--part=frames", "decoded"),
    "Shuffled rows of Parquet": ("formats", "--part=tables", "Parquet"),
    "Documents packed into rows": ("pipeline", "--part=packing", ""),
    "Light curves into padded batches": ("wavenet_input", "--part=batches", ""),
    "Shuffled arrays into PyTorch": ("adapters", "--part=arrays", "32x32"),
}


@dataclasses.dataclass(frozen=True)
class Row:
    """A job's rate, and its strongest peer with a warm page cache and, if measured, with a cold one."""

    job: str
    rate: str
    warm: measure.Timing
    cold: measure.Timing | None


def _strongest_peer(comparison: measure.Comparison) -> measure.Timing:
    """Returns the peer over which feedline's ratio is lowest."""
    peers = [each for each in comparison.timings if not each.name.startswith(_NOT_PEERS)]
    if not peers:
        raise ValueError(f"{comparison.title!r} has no peer. Run it with the peers installed.")
    return min(peers, key=lambda each: each.ratio)


def row_of(job: str, title: str, report: measure.Report) -> Row:
    """Returns a job's row, from the comparisons that have `title` in theirs."""
    found = [x for x in report.results if isinstance(x, measure.Comparison) and title in x.title]
    cold = [_strongest_peer(each) for each in found if each.title.endswith(", cold")]
    warm = [each for each in found if not each.title.endswith(", cold")]
    if len(warm) != 1 or len(cold) > 1:
        raise ValueError(
            f"The results of {job!r} should have one warm comparison with {title!r} in its "
            f"title, and at most one cold one, but have {[each.title for each in found]}."
        )
    rate = float(f"{warm[0].timings[0].rate:.3g}")
    number = f"{rate / 1e6:g} M" if rate >= 1e6 else f"{rate:,g}"
    return Row(job, f"{number} {warm[0].unit}/s", _strongest_peer(warm[0]), next(iter(cold), None))


def times(ratio: float) -> str:
    """Returns a ratio with two significant digits.

    >>> times(0.664), times(3), times(9.97), times(347)
    ('0.66x', '3.0x', '10x', '350x')
    """
    rounded = float(f"{ratio:.2g}")
    return f"{rounded:.{(rounded < 1) + (rounded < 10)}f}x"


def markdown(found: Sequence[Row]) -> str:
    """Returns the rows as a Markdown table."""
    lines = [
        "| Job | feedline | Strongest peer | Warm page cache | First epoch, cold |",
        "|---|---|---|---|---|",
    ]
    for row in found:
        cold = times(row.cold.ratio) if row.cold else ""
        if row.cold and row.cold.name != row.warm.name:
            cold += f" ({row.cold.name})"
        cells = [row.job, row.rate, row.warm.name, times(row.warm.ratio), cold]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def machine(reports: Mapping[str, measure.Report]) -> str:
    """Describes the machine, and refuses reports from different ones."""
    form = "{processor}, {cores} cores, {instruction set}"
    found = {name: form.format_map(report.machine) for name, report in reports.items()}
    if len(set(found.values())) > 1:
        raise ValueError(f"The results are from different machines or instruction sets: {found}.")
    return next(iter(found.values()))
