"""Moves boxes, keypoints and masks as an image was moved. `moves` has `operations.MOVE`s for each row."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from feedline import core, images
from feedline.core import batches, paths
from feedline.images import operations
from feedline.preprocessing._rows import as_leaf
from feedline.preprocessing._step import Columns

_EDGES = ("ymin", "xmin", "ymax", "xmax")
_FURTHEST = 2  # Boxes may reach a little past the image, but one that goes further is in pixels.
_ROUNDING = 1e-6


def leaf_at(batch: Columns, key: str) -> Any:
    """Returns the value that a key names."""
    if (path := paths.find(batch, key)) is None:
        hint = core.did_you_mean(key, paths.every_key(batch))
        raise core.UnknownNameError(f"The batch has no key {key!r}. {hint}")
    return paths.get(batch, path)


def _with_leaf(batch: Columns, key: str, leaf: Any) -> Columns:
    return paths.with_value(batch, paths.place_for(batch, key), leaf)


def with_values(leaf: Any, values: core.Array) -> Any:
    """Returns a leaf, which may be ragged, with other innermost values."""
    return batches.map_values(lambda _: values, leaf)


def _is_in_edges(batch: Columns, key: str) -> bool:
    return all(paths.find(batch, f"{key}/{edge}") for edge in _EDGES)


def boxes_at(batch: Columns, key: str) -> Any:
    """Returns a box or a list of boxes for each row, from one leaf or from one for each edge."""
    if _is_in_edges(batch, key):
        edges = [as_leaf(key, leaf_at(batch, f"{key}/{edge}")) for edge in _EDGES]
        if not all(np.array_equal(lengths_of(edges[0]), lengths_of(each)) for each in edges):
            raise core.DataError(f"The four lists of {key!r} differ in length.")
        joined = np.stack([*map(batches.values_of, edges)], axis=-1)
        boxes = with_values(edges[0], joined)
    else:
        boxes = as_leaf(key, leaf_at(batch, key))
    if not (values := batches.values_of(boxes)).size and values.ndim < 2:
        return with_values(boxes, np.zeros((0, 4), np.float32))
    if boxes.shape[-1] != 4 or boxes.ndim not in (2, 3) or boxes.dtype.kind not in "iuf":
        raise core.DataError(
            f"{key!r} must have a box of four numbers, or a list of such, for each row. It is "
            f"{boxes.dtype} of the shape {boxes.shape}."
        )
    return boxes


def owners_of(leaf: Any) -> core.Array:
    """Returns the row of each of the innermost values of a leaf, which may be ragged."""
    rows = np.arange(len(leaf))
    while isinstance(leaf, core.Ragged):
        leaf, rows = leaf.values, np.repeat(rows, leaf.row_lengths())
    return rows


def lengths_of(leaf: Any) -> Any:
    """Returns the number of items in each row, or None if the rows are single values."""
    is_list = np.ndim(leaf) > 1 or batches.holds_arrays(leaf)
    return _as_lists(leaf).row_lengths() if is_list else None


def _as_lists(leaf: Any) -> core.Ragged:
    if np.ndim(leaf) == 1:  # An array for each row.
        items = core.object_array([item for row in leaf for item in row])
        return core.Ragged.from_row_lengths(items, [*map(len, leaf)])
    lists: core.Ragged = batches.uniform_rows(leaf)
    return lists


def padded_boxes(batch: Columns, key: str) -> core.Array:
    """Returns the boxes of each row, followed by NaNs."""
    boxes = boxes_at(batch, key).astype(np.float64)
    return boxes.to_dense(np.nan) if isinstance(boxes, core.Ragged) else np.asarray(boxes)


def _forward(moves: core.Array, *, in_fractions: bool) -> Iterator[core.Array]:
    """Yields for each move the rows' matrices, which take (x, y, 1) from its input to its result."""
    spare = moves[..., operations.MOVE.index("from_height"), None] == 0
    unmoved = np.array([1, 0, 0, 0, 1, 0, 1, 1, 1, 1, 0, 0])
    xx, xy, x0, yx, yy, y0, from_height, from_width, height, width, _, _ = np.where(
        spare, unmoved, moves
    ).T
    zero, area = 0 * xx, xx * yy - xy * yx
    with np.errstate(all="ignore"):
        matrices = [
            [yy, -xy, xy * y0 - yy * x0],
            [-yx, xx, yx * x0 - xx * y0],
            [zero, zero, area],
        ] / area
    if in_fractions:
        matrices *= np.array([from_width, from_height, zero + 1])
        matrices /= np.array([width, height, zero + 1])[:, None]
    yield from matrices.transpose(2, 3, 0, 1)


def whole_map(moves: core.Array, *, in_fractions: bool = False) -> core.Array:
    """Returns the matrix of all the moves of each row, in pixels or in fractions."""
    whole = np.tile(np.eye(3), (len(moves), 1, 1))
    for matrices in _forward(moves, in_fractions=in_fractions):
        whole = matrices @ whole
    return whole


def scales(moves: core.Array, operation: int) -> core.Array:
    """Returns by how much one operation of the chain has scaled each row's height and width."""
    *_, from_height, from_width, height, width, _, own = moves.T
    new, old = (
        np.prod(sizes, axis=1, where=(own == operation) & (from_height > 0))
        for sizes in ([height, width], [from_height, from_width])
    )
    return np.ascontiguousarray((new / old).T, np.float32)


def with_boxes_moved(
    batch: Columns, key: str, per_object: Sequence[str], moves: core.Array
) -> Columns:
    """Returns the batch with its boxes moved and clipped, and without the objects that have left."""
    leaf = boxes_at(batch, key)
    leaf = _as_lists(leaf) if leaf.ndim > 2 else leaf
    boxes, owners = batches.values_of(leaf), owners_of(leaf)
    if (np.abs(boxes) > _FURTHEST).any():
        raise core.DataError(
            f"{key!r} has the value {np.abs(boxes).max()}, but boxes that follow an image are "
            "fractions of it. Put convert_boxes and then follow(boxes=) before the image steps."
        )
    dtype, kept = np.result_type(boxes, np.float32), np.ones(len(boxes), bool)
    least_seen = moves[owners, :, operations.MOVE.index("least_seen")].T
    for matrices, least in zip(_forward(moves, in_fractions=True), least_seen, strict=True):
        own = matrices[owners][:, ::-1][:, 1:, :, None]  # The rows for y and for x.
        xs, ys = own[:, :, 0] * boxes[:, None, 1::2], own[:, :, 1] * boxes[:, None, ::2]
        ends = np.sort(xs) + np.sort(ys) + own[:, :, 2]
        seen = ends.clip(0, 1)
        whole, left = (np.prod(x[..., 1] - x[..., 0], axis=1) for x in (ends, seen))
        is_inside = (np.abs(ends - seen) < _ROUNDING).all(axis=(1, 2))
        kept &= is_inside | ((left > 0) & (left >= (least - _ROUNDING) * whole))
        boxes = seen.transpose(0, 2, 1).reshape(-1, 4).astype(dtype)
    if isinstance(leaf, core.Ragged):
        for other in per_object:
            batch = _with_leaf(batch, other, _kept(other, leaf_at(batch, other), leaf, kept))
        leaf = core.Ragged.unchecked(boxes[kept], core.splits_of(kept)[leaf.row_splits])
    else:
        leaf = np.where(kept[:, None], boxes, 0)
    if not _is_in_edges(batch, key):
        return _with_leaf(batch, key, leaf)
    for edge, values in zip(_EDGES, batches.values_of(leaf).T.copy(), strict=True):
        batch = _with_leaf(batch, f"{key}/{edge}", with_values(leaf, values))
    return batch


def _kept(key: str, leaf: Any, boxes: core.Ragged, kept: core.Array) -> core.Ragged:
    """Returns the items of the objects that are kept. A row may have none at all."""
    leaf = as_leaf(key, leaf) if isinstance(leaf, list) else leaf
    lengths, counts = lengths_of(leaf), boxes.row_lengths()
    if lengths is None or ((lengths != counts) & (lengths > 0)).any():
        raise core.DataError(
            f"{key!r} does not have an item for each box. Name the leaves that do, with "
            "follow(per_object=[...]). All others then stay as they are."
        )
    lists, kept = _as_lists(leaf), kept[np.repeat(lengths > 0, counts)]
    values = lists.values if kept.all() else batches.take(lists.values, np.flatnonzero(kept))
    return core.Ragged.unchecked(values, core.splits_of(kept)[lists.row_splits])


def with_points_moved(
    batch: Columns, key: str, flip_order: Sequence[int] | None, moves: core.Array
) -> Columns:
    """Returns the batch with its keypoints moved. Those that have left are NaN, and not visible."""
    leaf = as_leaf(key, leaf_at(batch, key))
    given = batches.values_of(leaf)
    if given.ndim < 2 or given.shape[-1] not in (2, 3) or (abs(given[..., :2]) > _FURTHEST).any():
        raise core.DataError(
            f"The last axis of {key!r} must be y and x, as fractions of the image, and may then have "
            "a visibility."
        )
    if flip_order and (given.ndim < 3 or given.shape[-2] != len(flip_order)):
        raise core.DataError(
            f"flip_order has {len(flip_order)} points, but {key!r} is {leaf.shape}."
        )
    points, owners = given.astype(np.result_type(given, np.float32)), owners_of(leaf)
    for matrices in _forward(moves, in_fractions=True):
        own = matrices[owners].reshape(len(owners), *[1] * (points.ndim - 2), 3, 3)[..., 1::-1, :]
        moved = own[..., 0] * points[..., 1:2] + own[..., 1] * points[..., :1] + own[..., 2]
        points[..., :2] = moved.clip(0, 1)
        points[(np.abs(moved - 0.5) > 0.5 + _ROUNDING).any(-1)] = (np.nan, np.nan, 0)[
            : given.shape[-1]
        ]
        if flip_order:
            mirrored = (np.linalg.det(matrices) < 0)[owners]
            points[mirrored] = points[mirrored][..., flip_order, :]
    return _with_leaf(batch, key, with_values(leaf, points))


def is_encoded(batch: Columns, key: str) -> bool:
    """Whether a leaf holds files."""
    values = batches.values_of(leaf_at(batch, key))
    return bool(batches.is_text(values) and not batches.holds_arrays(values))


def with_masks_moved(
    batch: Columns,
    key: str,
    per_object: bool,
    moves: core.Array,
    fill: float,
    spec: core.Spec,
    indices: core.Array,
) -> Columns:
    """Returns the batch with a mask for each row, or a list of them, decoded and moved."""
    leaf = leaf_at(batch, key)
    leaf = core.object_array(leaf) if isinstance(leaf, list) else leaf
    item_axes = leaf.flat[0].ndim if batches.holds_arrays(leaf) and leaf.size else 0
    is_list = per_object or leaf.ndim + item_axes > (1 if is_encoded(batch, key) else 4)
    lists = _as_lists(leaf) if is_list else None
    rows = np.repeat(np.arange(len(leaf)), 1 if lists is None else lists.row_lengths())

    def name(item: int) -> str:
        return f"{key!r} in row {rows[item]} (index {indices[rows[item]]})"

    masks: list[core.Array] = []
    try:
        for item in leaf if lists is None else lists.values:
            is_file = isinstance(item, bytes)
            masks.append(images.class_numbers(item, spec.orient) if is_file else np.asarray(item))
    except images.ImageError as error:
        raise type(error)(error.problem, len(masks), name(len(masks))) from error.__cause__
    if not masks:  # One is made up, to find the shape.
        like = np.asarray(batches.values_of(leaf))
        is_plain = like.dtype != object and like.ndim > 2
        masks = [np.zeros((1, 1, *like.shape[3:]), like.dtype if is_plain else np.uint8)]
    is_flat = masks[0].ndim == 2
    moved = images.run(
        [operations.follow(fill, masks[0].dtype)],
        [mask[..., None] if is_flat else mask for mask in masks],
        given=moves[rows] if len(rows) else moves[:1],
        name=name,
    )[: len(rows)]
    if is_flat:
        moved = moved[..., 0] if moved.ndim > 1 else core.object_array([x[..., 0] for x in moved])
    if lists is not None and (per_object or isinstance(leaf, core.Ragged) or leaf.ndim == 1):
        return _with_leaf(batch, key, core.Ragged.unchecked(moved, lists.row_splits))
    return _with_leaf(batch, key, moved.reshape(*leaf.shape[: 1 + is_list], *moved.shape[1:]))
