"""A progress bar for work that is usually quick and sometimes takes minutes."""

import contextlib
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

# The seconds before the bar appears, and between its updates. Updates are rare in a log file, where
# each one adds a line.
_ON_TERMINAL = (0.5, 0.1)
_IN_LOG = (3.0, 30.0)

_BAR = "{l_bar}{bar}| {n:,.0f}/{total:,} {unit} [{elapsed}<{remaining}]"
_COUNTER = "{desc}: {n:,.0f} {unit} [{elapsed}]"


@contextlib.contextmanager
def progress(action: str, total: int | None, unit: str) -> Iterator[Callable[[float], None]]:
    """Yields a thread-safe function, to be called with the number of units done since its last call.

    The bar is written to standard error, and appears only if the work takes a while. TQDM_DISABLE=1
    hides it.
    """
    started, lock = time.monotonic(), threading.Lock()
    delay, interval = _ON_TERMINAL if sys.stderr and sys.stderr.isatty() else _IN_LOG
    done: float = 0
    bar: Any = None

    def advance(units: float) -> None:
        nonlocal done, bar
        with lock:
            done = min(done + units, math.inf if total is None else total)
            if bar is not None:
                bar.update(done - bar.n)
            elif sys.stderr and time.monotonic() - started >= delay:
                import tqdm  # Slow to import, and seldom needed.

                bar = tqdm.tqdm(
                    desc=action,
                    total=total,
                    initial=done,
                    bar_format=_BAR if total else _COUNTER,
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
