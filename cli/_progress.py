"""A progress bar on standard error, shown only on a terminal."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence

import tqdm


@contextlib.contextmanager
def byte_progress(action: str, paths: Sequence[str]) -> Iterator[Callable[[int], object]]:
    """Yields a function that takes the number of further bytes that were read of these files."""
    try:
        total = sum(map(os.path.getsize, paths))
    except OSError:
        total = None
    options = {"unit": "B", "unit_scale": True, "leave": False, "disable": None}
    # Compressed files run past the total, and the bar then shows the count and the rate alone.
    with tqdm.tqdm(desc=action, total=total, **options) as bar:  # type: ignore[call-overload]
        yield bar.update
