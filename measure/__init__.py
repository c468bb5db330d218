"""Timing, statistics, machine facts and report tables: the harness of every benchmark."""

from feedline.measure._compare import Comparison, Contender, DisagreementError, Timing, compare
from feedline.measure._machine import anonymous_memory, installed, machine_facts, run_python
from feedline.measure._report import Figure, Report, run_benchmark, table

__all__ = [
    "Comparison",
    "Contender",
    "DisagreementError",
    "Figure",
    "Report",
    "Timing",
    "anonymous_memory",
    "compare",
    "installed",
    "machine_facts",
    "run_benchmark",
    "run_python",
    "table",
]
