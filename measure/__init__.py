"""Timing, confidence intervals, facts about the machine, and reports, for feedline's other components."""

from feedline.measure._compare import Comparison as Comparison
from feedline.measure._compare import Contender as Contender
from feedline.measure._compare import DisagreementError as DisagreementError
from feedline.measure._compare import Timing as Timing
from feedline.measure._compare import compare as compare
from feedline.measure._intervals import Interval as Interval
from feedline.measure._intervals import ratio_interval as ratio_interval
from feedline.measure._intervals import spread_interval as spread_interval
from feedline.measure._intervals import t_quantile as t_quantile
from feedline.measure._machine import is_emulated as is_emulated
from feedline.measure._machine import processor_name as processor_name
from feedline.measure._report import Figure as Figure
from feedline.measure._report import Report as Report
from feedline.measure._report import table as table

__all__ = ["Interval"]
