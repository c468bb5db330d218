"""The harness, on a clock that the test moves."""

import json

import numpy as np
import pytest

from feedline import measure


class Race:
    def __init__(self):
        self.now, self.turns = 0.0, []

    def contender(self, name, seconds, output=(1, 2), **options):
        def run():
            self.turns.append(name)
            self.now += seconds * (1 + (len(self.turns) - 1) // 2)  # Each round is slower.
            return 100

        return measure.Contender(name, run, lambda: {"x": np.array(output)}, **options)

    def compare(self, *contenders):
        return measure.compare("Work", contenders, rounds=3, clock=lambda: self.now)


def test_contenders_alternate_and_drift_cancels_in_the_ratio():
    race = Race()
    ours, theirs = race.compare(race.contender("a", 1), race.contender("b", 4)).timings
    assert "".join(race.turns) == "abbaabba"
    assert ours.rates == pytest.approx([50, 100 / 3, 25])
    assert (ours.rate, ours.spread) == pytest.approx((100 / 3, 0.375))
    assert theirs.ratios == pytest.approx([4] * 3)


def test_preparing_finishing_and_closing_are_not_timed():
    race, calls = Race(), []

    def wait():
        calls.append(len(race.turns))
        race.now += 1000

    ours = race.contender("a", 1, prepare=wait, finish=wait, close=wait)
    assert race.compare(ours, race.contender("b", 4)).timings[1].ratios == pytest.approx([4] * 3)
    assert calls == [0, 1, 3, 4, 4, 5, 7, 8, 8]


@pytest.mark.parametrize("output", [(1, 3), (1.0, 2.0), (1, 2, 3)])
def test_a_different_output_stops_the_race(output):
    race = Race()
    with pytest.raises(measure.DisagreementError, match="b and a give different results for 'x'"):
        race.compare(race.contender("a", 1), race.contender("b", 1, output))
    assert not race.turns


@pytest.mark.parametrize(("target", "verdict"), [(3, "3x met"), (5, "5x MISSED")])
def test_reports(target, verdict):
    race = Race()
    comparison = race.compare(race.contender("a", 1), race.contender("b", 4, target=target))
    report = measure.Report([comparison, measure.Figure("Memory", 250, "MB", limit=200)])
    assert verdict in report.as_text()
    assert "250 MB  200 MB MISSED" in report.as_text()
    document = json.loads(report.as_json())
    assert document["results"][0]["timings"][1]["ratio"] == pytest.approx(4)
    assert document["machine"]["cores"] >= 1
    assert measure.Report.from_json(report.as_json()) == report
