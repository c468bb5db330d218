"""Runs a function over a source once, and stores the result."""

import functools
import json
from collections.abc import Callable
from typing import Any, Unpack

from feedline import core, storage
from feedline.core import specs
from feedline.pipeline._transform import TransformLike, as_function, on_rows
from feedline.pipeline.columns._columns import Columns
from feedline.pipeline.scans._engines import ScanOptions
from feedline.pipeline.scans._scan import scan, warn_of_skipped
from feedline.pipeline.sources._wrapper import Wrapper, overrides, refuse_mixture, versioned


def materialize(
    source: core.Source,
    fn: TransformLike | None = None,
    *,
    path: storage.Path | None = None,
    version: str | int | None = None,
    memory_limit: int = 4 << 30,
    **options: Unpack[ScanOptions],
) -> Columns:
    """Applies `fn` to a whole source once, and returns the resulting rows as a new source, in order.

    Examples:
        >>> from feedline.tools.testing import Numbers
        >>> materialize(Numbers(3), lambda batch: batch["id"].repeat(batch["id"])).read([0, 1, 2])
        array([1, 2, 2])

    Args:
        source: The source to read.
        fn: Any transform that a Loader takes, but it may return any number of rows, and lists as
            leaves. It must be pure and thread-safe. If None, the rows are stored as they are.
        path: A folder in which the result is stored as a subfolder of memory-mapped `.npy` files, which
            later runs reuse. Earlier results in it are never deleted. If None, the result is in memory.
        version: A label for `fn`, and for any `Map` in the source that has no version. Change it when
            they change. Without a version, their results are never reused. It is required with `path`.
        memory_limit: The maximum size in bytes of a result in memory.
        **options: `threads`, `workers`, `engine`, `batch_size` and `skip_damaged`: see `ScanOptions`.

    Returns:
        A source. With `path`, it is a `Materialized`. Its `spec` has the meanings and class names of
        the leaves that `fn` passes on untouched.
    """
    refuse_mixture(core.as_source(source), "materialize")
    fn = None if fn is None else as_function(fn)
    apply = _as_read if fn is None else on_rows(fn, core.as_source(source))
    if path is not None and version is None:
        raise core.ArgumentError(
            'With a path, materialize needs a version, such as version="1". The next run reuses '
            "the result only if the version is the same, so change it whenever the function changes."
        )
    meanings = functools.partial(_meanings, source, apply, fn)
    result = scan(
        source,
        apply,
        action="Materializing",
        recipe=() if fn is None else versioned(fn, version),
        version=version,
        path=path,
        meanings=meanings if may_have_meanings(source) or _has_steps(fn) else None,
        memory_limit=core.as_integer("memory_limit", memory_limit, 0) if path is None else None,
        **options,
    )
    warn_of_skipped(result, source)
    return result


def _as_read(batch: core.Batch, _: object) -> core.Batch:
    return batch


def _has_steps(fn: Any) -> bool:
    """Whether a function is made of preprocessing steps, which may give their results a meaning."""
    return hasattr(fn, "steps")


def may_have_meanings(source: Any) -> bool:
    """Whether a source may know more of its leaves than reading them shows."""
    if isinstance(source, Wrapper) and not overrides(source, "spec"):
        return _has_steps(getattr(source, "fn", None)) or any(map(may_have_meanings, source.parts))
    inherited = getattr(type(core.unwrapped(source)), "spec", core.IndexableSource.spec)
    return core.declares_spec(source) or inherited is not core.IndexableSource.spec


def _meanings(source: core.Source, apply: Callable[..., core.Batch], fn: Any) -> specs.Notes:
    """Returns the source's notes that hold for the result, as JSON values."""
    kept = declared = specs.notes_of(core.spec_of(source))
    if apply is not _as_read and (declared or _has_steps(fn)):
        rows = core.rows_per_read(source, len(source))
        _, kept = specs.passed_on(apply, source.read, rows, declared)
    notes: specs.Notes = json.loads(json.dumps(kept, default=_as_text))
    return notes


def _as_text(fill: Any) -> str | None:
    return fill.decode(errors="surrogateescape") if isinstance(fill, bytes) else None
