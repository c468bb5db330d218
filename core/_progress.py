"""A progress bar for work that is usually quick and sometimes takes minutes."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

Advance: TypeAlias = Callable[[float], object]
"""A progress callback. It takes the number of units that were done since its last call."""

# The seconds before the bar appears, and between its updates. Updates are rare in a log file, where
# each one adds a line.
_ON_TERMINAL = (0.5, 0.1)
_IN_LOG = (3.0, 30.0)

_BAR = "{l_bar}{bar}| {n:,.0f}/{total:,} {unit} [{elapsed}<{remaining}]"
_COUNTER = "{desc}: {n:,.0f} {unit} [{elapsed}]"


@contextlib.contextmanager
def progress(action: str, total: int | None, unit: str) -> Iterator[Advance]:
    """Yields a thread-safe `Advance`, which moves a bar.

    The bar is written to standard error, and appears only if the work takes a while. TQDM_DISABLE=1
    hides it. It is a plain counter if `total` is None, or is an estimate that proves too low.
    """
    started, lock = time.monotonic(), threading.Lock()
    delay, interval = _ON_TERMINAL if sys.stderr and sys.stderr.isatty() else _IN_LOG
    done: float = 0
    bar: Any = None

    def advance(units: float) -> None:
        nonlocal done, bar
        with lock:
            done += units
            # Fractions may add up to a little more than the total.
            known = total if total and done < total + 1 else None
            shown, form = (min(done, known), _BAR) if known else (done, _COUNTER)
            if bar is not None:
                bar.total, bar.bar_format = known, form
                bar.update(shown - bar.n)
            elif sys.stderr and time.monotonic() - started >= delay:
                import tqdm  # Slow to import, and seldom needed.

                bar = tqdm.tqdm(
                    desc=action,
                    total=known,
                    initial=shown,
                    bar_format=form,
                    unit=unit,
                    leave=False,
                    mininterval=interval,
                    miniters=0,  # By default, tqdm does not show a step smaller than the last few.
                )

    try:
        yield advance
    finally:
        if bar is not None:
            bar.close()
