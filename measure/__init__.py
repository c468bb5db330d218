"""Timing, statistics, machine facts and report tables: the harness of every benchmark."""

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
    "anonymous_memory",
    "compare",
    "installed",
    "is_emulated",
    "machine_facts",
    "processor_name",
    "ratio_interval",
    "run_benchmark",
    "run_python",
    "spread_interval",
    "t_quantile",
    "table",
]
