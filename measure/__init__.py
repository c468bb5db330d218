"""The benchmark harness: timing, confidence intervals, facts about the machine, and reports.

`compare` times several ways of doing the same work, and `run_benchmark` makes a program that prints
the results. The latency gate reports its estimates as an `Interval`.
"""

from feedline.measure._compare import Comparison, Contender, DisagreementError, Timing, compare
from feedline.measure._intervals import Interval, ratio_interval, spread_interval, t_quantile
from feedline.measure._machine import (
    anonymous_memory,
    installed,
    is_emulated,
    machine_facts,
    processor_name,
    run_python,
)
from feedline.measure._report import Figure, Report, run_benchmark, table

__all__ = [
    "Comparison",
    "Contender",
    "DisagreementError",
    "Figure",
    "Interval",
    "Report",
    "Timing",
    "compare",
    "run_benchmark",
]

# For feedline's other components. These are not in the reference.
__all__ += [
    "anonymous_memory",
    "installed",
    "is_emulated",
    "machine_facts",
    "processor_name",
    "ratio_interval",
    "run_python",
    "spread_interval",
    "t_quantile",
    "table",
]
