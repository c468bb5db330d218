"""Decides which labels follow an image through the steps, and moves them after each step."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from feedline import core
from feedline.core import nest, paths
from feedline.images import operations
from feedline.images.operations import Kind, Operation
from feedline.pipeline import BatchInfo
from feedline.preprocessing import _geometry
from feedline.preprocessing._step import Columns, Following, Step

_BY_HAND = "If you handle the labels yourself, begin with follow(boxes=[], masks=[])."


class Follower:
    """Follows one batch through some steps.

    Args:
        plan: The steps as they run, each with its `following`.
        info: The batch's.
    """

    def __init__(self, plan: Sequence[Step], info: BatchInfo) -> None:
        self._plan, self._info = plan, info
        self._place, self._now = 0, Following()
        self._maps: dict[str, core.Array] = {}
        # The moves that a mask has missed, because a later step is to decode it.
        self._missed: dict[str, list[core.Array]] = {}
        self._masks: set[str] = set()

    def begin(self, place: int, batch: Columns) -> None:
        """Finds the labels of the step at this place in the plan."""
        self._place, step = place, self._plan[place]
        self._now = self._resolved(step.following, batch) if step.moves else Following()

    def adapted(
        self, key: str, chain: Sequence[Operation], batch: Columns
    ) -> tuple[Sequence[Operation], core.Array | None]:
        """Returns the operations for one key of the step, and the numbers that they take for each row."""
        if key in self._masks:
            chain = [*map(operations.for_mask, chain)]
        if chain[0].kind == Kind.DECODE and (missed := self._missed.pop(key, None)):
            follow = operations.follow(self._plan[self._place].following.mask_fill, chain[0].dtype)
            return [chain[0], follow, *chain[1:]], np.concatenate(missed, axis=1)
        for each in chain:
            if each.kind == Kind.SSD_CROP:
                if not self._now.boxes:
                    raise core.ArgumentError("ssd_crop needs boxes. Name them with follow(boxes=).")
                return chain, _geometry.padded_boxes(batch, self._now.boxes[0])
            if each.given:
                parts = nest.leaves(_geometry.leaf_at(batch, each.given))
                numbers = np.column_stack([np.reshape(x, (len(x), -1)) for x in parts])
                count = 1 if each.kind == Kind.FLIP else 4
                if numbers.shape[1] != count or numbers.dtype.kind not in "biuf":
                    raise core.DataError(
                        f"{each.given!r} must have {count} number(s) for each row."
                    )
                return chain, numbers
        return chain, None

    def moved(self, batch: Columns, moves: dict[str, core.Array] | None) -> Columns:
        """Returns the batch after a step that made these moves for each key, or None if it cannot say."""
        step, now = self._plan[self._place], self._now
        for place, operation in enumerate(step.operations):
            if operation.report and moves:
                batch = batch | {operation.report: _geometry.scales(moves[step.reads[0]], place)}
        labels = [*(now.boxes or ()), *(now.masks or ()), *now.keypoints, *filter(None, [now.map])]
        if not labels or now.image not in (step.writes or ()):
            return batch
        if moves is None:
            raise core.ArgumentError(
                f"This step cannot move {labels[0]!r} with the image. {_BY_HAND}"
            )
        own = moves[step.reads[step.writes.index(now.image)]]  # type: ignore[union-attr]
        per_object: set[str] = set()
        for key in now.boxes or ():
            named = self._beside(batch, key, now) if now.per_object is None else now.per_object
            lists = [each for each in named if each not in per_object]
            batch = _geometry.with_boxes_moved(batch, key, lists, own)
            per_object |= {*lists}
        for key in (key for key in now.masks or () if key not in step.reads):
            if _geometry.is_encoded(batch, key) and self._decoded_later(key):
                self._missed.setdefault(key, []).append(own)
            else:
                spec = self._specs(batch).get(key) or core.Spec(object)
                batch = _geometry.with_masks_moved(
                    batch,
                    key,
                    key in {*per_object, *(now.per_object or ())},
                    own,
                    now.mask_fill,
                    spec,
                    self._info.indices,
                )
        for key in now.keypoints:
            batch = _geometry.with_points_moved(batch, key, now.flip_order, own)
        if now.map:
            self._maps[now.map] = _geometry.whole_map(own) @ self._maps.get(now.map, np.eye(3))
            batch = batch | {now.map: self._maps[now.map].astype(np.float32)}
        return batch

    def _specs(self, batch: Columns) -> dict[str, core.Spec]:
        """Returns the source's spec by path. Some sources must read rows for it, so it is often spared."""
        large = [x for x in nest.leaves(batch) if np.ndim(x) > 1 or getattr(x, "dtype", 0) == "O"]
        return {path: x for path, x in nest.flatten(self._info.spec) if x} if large[1:] else {}

    def _resolved(self, asked: Following, batch: Columns) -> Following:
        """Fills in from the source's spec what `follow` has left open."""
        specs, present = self._specs(batch), dict(nest.flatten(batch))
        images, stored = [path for path in specs if specs[path].meaning == "image"], {*specs}
        specs = {x: specs[own] for x in present if (own := self._origin(x, copied=True)) in specs}

        def marked(meaning: str) -> list[str]:
            return [x for x in present if x in specs and specs[x].meaning == meaning]

        self._masks = {*(marked("mask") if asked.masks is None else asked.masks)}
        is_clear = bool(asked.image) or len(images) == 1
        boxes, masks = asked.boxes, asked.masks
        if boxes is None:
            # A box may be four leaves, one for each edge.
            keys = (x if specs[x].shape[-1:] == (4,) else _parent(x) for x in marked("boxes"))
            boxes = tuple(
                x for x in dict.fromkeys(keys) if is_clear and self._is_used(x, _parent(x))
            )
        if masks is None:
            apart = [s for s in self._plan if s.moves and self._masks.issuperset(s.reads)]
            free = sorted(self._masks.difference(*(step.reads for step in apart)))
            masks = tuple(x for x in free if is_clear and self._is_used(x))
        image = asked.image or (images[0] if len(images) == 1 else "image")
        written = {key for step in self._plan if step.moves for key in step.writes or ()}
        if not asked.image and image not in written and (new := written - stored - self._masks):
            if len(new) > 1 and (boxes or masks or asked.keypoints or asked.map):
                raise core.ArgumentError(
                    f"The labels may belong to any of {sorted(new)}. Name one with follow(image=). "
                    + _BY_HAND
                )
            image = min(new)
        return dataclasses.replace(asked, image=image, boxes=boxes, masks=masks)

    def _origin(self, key: str, *, copied: bool) -> str:
        """Returns the key that earlier steps have copied a leaf from, or have made it from in any way."""
        for step in reversed(self._plan[: self._place]):
            pairs = zip(step.reads, step.writes or (), strict=False)
            for source, target in pairs if step.is_copy or not copied else ():
                if paths.within(key, target):
                    key = source + key.removeprefix(target)
                    break
        return key

    def _is_used(self, *keys: str) -> bool:
        """Whether any of these keys may be read by a later step, or be in the result."""
        for step in self._plan[self._place + 1 :]:
            if step.writes is None or any(paths.overlap(a, b) for a in keys for b in step.reads):
                return True
            if step.keeps and not any(map(step.keeps, filter(None, keys))):
                return False
        return True

    def _decoded_later(self, key: str) -> bool:
        later = (step for step in self._plan[self._place + 1 :] if key in step.reads)
        return any(x.kind == Kind.DECODE for x in next(later, Step()).operations)

    def _beside(self, batch: Columns, boxes: str, now: Following) -> Iterator[str]:
        """Yields the lists that have the parent of the boxes, or were made from one that has."""
        own = _geometry.boxes_at(batch, boxes)
        parent = _parent(self._origin(boxes, copied=True))
        pictures = {key for step in self._plan if step.operations for key in step.writes or ()}
        others = {*pictures, *(now.boxes or ()), *filter(None, [now.map])} - self._masks
        for path, leaf in nest.flatten(batch) if own.ndim > 2 else ():
            origin = self._origin(path, copied=False)
            is_near = paths.within(origin, parent) if parent else "/" not in origin
            if not is_near or path in others or _parent(path) in (now.boxes or ()):
                continue
            lengths = _geometry.lengths_of(leaf)
            is_list = isinstance(leaf, core.Ragged) and path not in self._masks
            may_be_list = path in self._masks or not isinstance(own, core.Ragged)
            if is_list or (may_be_list and np.array_equal(lengths, _geometry.lengths_of(own))):
                yield path


def _parent(key: str) -> str:
    return key.rpartition("/")[0]
