"""Progress bars for commands.

Unlike `core.progress`, they appear at once and only on a terminal, and they allow a total that is an
estimate or is not known at the start.
"""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence

import tqdm


@contextlib.contextmanager
def byte_progress(action: str, paths: Sequence[str]) -> Iterator[Callable[[int], object]]:
    """Shows progress through these files. Yields a function to call with each number of bytes read."""
    try:
        total = sum(map(os.path.getsize, paths))
    except OSError:
        total = None
    # Compressed files run past the total, and the bar then shows the count and the rate alone.
    with tqdm.tqdm(
        desc=action, total=total, unit="B", unit_scale=True, leave=False, disable=None
    ) as bar:
        yield bar.update


@contextlib.contextmanager
def count_progress(action: str, unit: str) -> Iterator[Callable[[int, int], object]]:
    """Yields a function that takes the number that are done, and the number of all."""
    with tqdm.tqdm(desc=action, unit=unit, leave=False, disable=None) as bar:

        def show(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield show
