"""Runs a model for a long time, and records its latency and the temperature."""

import dataclasses
import math
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline import core
from feedline.edgetpu_bench._settings import LONGEST, SHORTEST, Path, Settings
from feedline.edgetpu_bench.runner import _measuring, _system
from feedline.edgetpu_bench.runner._process import Event

_SLOWDOWN = 1.1
_WARMING = 5


@dataclasses.dataclass(frozen=True)
class Period:
    """The measurements of one interval of a soak test.

    Attributes:
        seconds: The time from the start of the test to the end of this interval.
        inferences: The number of inferences in the interval.
        p50_ms: Their median latency.
        p99_ms: The 99th percentile of their latency.
        cpu_celsius: The temperature of the hottest thermal zone, if the system reports one.
        tpu_celsius: The temperature of the Edge TPU in use. USB devices do not report one.
        hot: Whether the Edge TPU had reached the temperature at which it lowers its clock.
    """

    seconds: float
    inferences: int
    p50_ms: float
    p99_ms: float
    cpu_celsius: float | None
    tpu_celsius: float | None
    hot: bool


@dataclasses.dataclass(frozen=True)
class Soak:
    """The result of `soak`.

    Attributes:
        name: The name of the model's file.
        placement: Where its ops ran: `"cpu"`, `"edgetpu"` or `"edgetpu+cpu"`.
        machine: The machine and its state.
        periods: The measurements of each interval.
        slowdown: The median latency in the last quarter of the test, divided by that in the first.
        throttled: Whether the Edge TPU reached its temperature limit, or the model became at least
            10% slower while the board warmed by at least 5 degrees.
        finding: The conclusion, in words.
        warnings: Anything that may make the measurements misleading.
        error: The reason that the test ended early, if it did. The earlier periods are kept.
        created: The local time at which it started, in ISO 8601.
    """

    name: str
    placement: str
    machine: _system.Machine
    periods: tuple[Period, ...]
    slowdown: float | None
    throttled: bool
    finding: str
    warnings: tuple[str, ...]
    error: str | None
    created: str | None = None


def soak(
    model: Path,
    settings: Settings | None = None,
    *,
    duration: float = 600,
    interval: float | None = None,
    progress: Callable[[Period], object] | None = None,
    **overrides: Any,
) -> Soak:
    """Runs a model continuously, to find out whether heat slows it down.

    Args:
        model: A `.tflite` file.
        settings: How the model is run.
        duration: The length of the test, in seconds.
        interval: The length of one period, in seconds. By default a twentieth of `duration`, and at
            most 10.
        progress: A function that is called with each `Period` as it ends.
        **overrides: Fields of `Settings`, which override those of `settings`.

    Returns:
        The latency and the temperatures in each period, and whether the board throttled.

    Raises:
        Interrupted: After Ctrl-C. It holds the periods that were finished.
    """
    chosen = Settings.of(settings, overrides)
    duration = core.as_number("duration", duration, SHORTEST, LONGEST)
    interval = min(duration / 20, 10) if interval is None else interval
    interval = core.as_number("interval", interval, SHORTEST, LONGEST)
    session = _measuring.Session.start(chosen)
    subject = _measuring.Subject(os.path.basename(model), [os.fspath(model)], chosen)
    periods: list[Period] = []
    started, error, interrupted = time.monotonic(), None, False
    device: dict[str, str] = {}

    def listen(event: Event) -> None:
        nonlocal started
        device.update(event.get("device", {}))
        if event["event"] == "ready":
            started = time.monotonic()
        elif event["event"] == "trials":
            samples = event["trials"][0]["samples_ms"]
            periods.append(_period(time.monotonic() - started, samples, chosen, device.get("path")))
            if progress:
                progress(periods[-1])

    count = math.ceil(duration / interval - 1e-9)
    job = {"periods": count, "seconds": duration / count, "rounds": 1, "wait": True}
    with _measuring.bench([subject], chosen) as bench:
        try:
            bench.work(listen, with_copy=False, yardstick=False, **job)
        except _measuring.WorkerError as failure:
            error = str(failure)
        except KeyboardInterrupt:
            interrupted = True
    machine = session.finish([]).machine
    warnings = (*subject.warnings, *machine.warnings(tpu=subject.tpu))
    facts = (subject.name, subject.models[0].placement, machine, tuple(periods))
    result = Soak(*facts, *_verdict(periods), warnings, error, session.created)
    if interrupted:
        raise _measuring.Interrupted(result)
    return result


def _period(seconds: float, samples: list[float], settings: Settings, device: str | None) -> Period:
    machine = _system.read_machine(settings.system_root)
    tpu = next((each for each in machine.accelerators if device and each.node == device), None)
    p50, p99 = np.percentile(samples, [50, 99]).tolist()
    celsius, hot = (tpu.celsius or None, tpu.hot) if tpu else (None, False)
    return Period(seconds, len(samples), p50, p99, machine.celsius, celsius, hot)


def _verdict(periods: list[Period]) -> tuple[float | None, bool, str]:
    if not periods:
        return None, False, "Nothing was measured."
    times, quarter = [each.p50_ms for each in periods], -(-len(periods) // 4)
    ratio = float(np.median(times[-quarter:]) / np.median(times[:quarter]))
    change = f"The latency changed by {ratio - 1:+.1%}"
    if hot := next((each for each in periods if each.hot), None):
        reached = f"it reached {hot.tpu_celsius:.0f} C after {hot.seconds:.0f} s"
        return ratio, True, f"The Edge TPU throttled: {reached}. {change}. Improve its cooling."
    if ratio < _SLOWDOWN:
        return ratio, False, f"No throttling was seen. {change}."
    first, last = (each.tpu_celsius or each.cpu_celsius or 0 for each in (periods[0], periods[-1]))
    if last - first >= _WARMING:
        warmed = f"{change} as the board warmed from {first:.0f} to {last:.0f} C"
        return ratio, True, f"{warmed}, so it is likely throttling. Improve its cooling."
    cause = "The cause may be other programs, or a hot USB Edge TPU, which has no sensor."
    return ratio, False, f"{change}, but no sensor shows a rise in temperature. {cause}"
