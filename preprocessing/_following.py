"""Decides which labels follow an image through the steps, and moves them after each step."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from feedline import core
from feedline.core import batches, nest, paths
from feedline.images import operations
from feedline.images.operations import Kind, Operation
from feedline.pipeline import BatchInfo
from feedline.preprocessing import _geometry
from feedline.preprocessing._step import Columns, Following, Step

_BY_HAND = "If you handle the labels yourself, begin with follow(boxes=[], masks=[])."
_NOTHING = Following()


class Follower:
    """Follows one batch through some steps.

    Args:
        plan: The steps as they run, each with its `following`.
        info: The batch's.
        traced: Whether to keep `moves`.

    Attributes:
        moves: The image's moves in each step so far. They are NaN for a step that cannot say.
    """

    def __init__(self, plan: Sequence[Step], info: BatchInfo, traced: bool) -> None:
        self._plan, self._info = plan, info
        self._place, self._now = 0, _NOTHING
        self.moves = [np.zeros((len(info.indices), 0, len(operations.MOVE)))] if traced else []
        self._maps: dict[str, core.Array] = {}
        # The moves that a mask has missed, because a later step is to decode it.
        self._missed: dict[str, list[core.Array]] = {}
        self._masks: set[str] = set()
        self._present: dict[str, object] = {}

    def begin(self, place: int, batch: Columns) -> None:
        """Finds the labels of the step at this place in the plan."""
        self._place, step = place, self._plan[place]
        self._now = self._resolved(step.following, batch) if step.moves else _NOTHING

    @property
    def needs_moves(self) -> bool:
        """Whether anything follows the image through this step, or reports how it moved."""
        reports = any(x.report for x in self._plan[self._place].operations)
        return bool(self._labels or self.moves or reports)

    @property
    def _labels(self) -> list[str]:
        now = self._now
        return [*(now.boxes or ()), *(now.masks or ()), *now.keypoints, *filter(None, [now.map])]

    def adapted(
        self, key: str, chain: Sequence[Operation], batch: Columns
    ) -> tuple[Sequence[Operation], core.Array | None]:
        """Returns the operations for one key of the step, and the numbers that they take for each row."""
        if key in self._masks:
            chain = [*map(operations.for_mask, chain)]
        if chain[0].kind == Kind.DECODE and (missed := self._missed.get(key)):
            if key in (self._plan[self._place].writes or ()):
                del self._missed[key]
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
        labels = self._labels
        if not (labels or self.moves) or not step.writes or now.image not in step.writes:
            return batch
        own = np.full((len(self._info.indices), 1, len(operations.MOVE)), np.nan)
        own = own if moves is None else moves[step.reads[step.writes.index(now.image)]]
        if self.moves:
            self.moves.append(own)
        if labels and moves is None:
            raise core.ArgumentError(
                f"This step cannot move {labels[0]!r} with the image. {_BY_HAND}"
            )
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
                spec = self._specs(batch).get(self._origin(key, copied=True)) or core.Spec(object)
                batch = _geometry.with_masks_moved(
                    batch,
                    key,
                    key in {*per_object, *(now.per_object or ())},
                    np.concatenate([*self._missed.pop(key, ()), own], axis=1),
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
        may_have_labels = any(
            np.ndim(x) > 1 or getattr(x, "dtype", 0) == "O" or path.endswith("ymin")
            for path, x in nest.flatten(batch)
            if path != "image"
        )
        return {key: x for key, x in nest.flatten(self._info.spec) if x} if may_have_labels else {}

    def _resolved(self, asked: Following, batch: Columns) -> Following:
        """Fills in from the source's spec what `follow` has left open."""
        specs = self._specs(batch)
        has_labels = any(x.meaning in ("boxes", "mask") for x in specs.values())
        if asked == _NOTHING and not (has_labels or self.moves):
            return asked
        self._present = present = dict(nest.flatten(batch))
        images, stored = [x for x in specs if specs[x].meaning == "image"], {*specs}
        images = ["image"] if "image" in specs else images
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
        files = {new: old for s in self._plan if _decodes(s) for old, new in _pairs(s)}
        every = self._masks | {key for key in files if files[key] in self._masks}
        by_hand = []
        if masks is None:
            steps = (step for step in self._plan if step.moves and every.issuperset(step.reads))
            apart = {files.get(key, key) for step in steps for key in step.reads}
            used = [x for x in sorted(self._masks) if is_clear and self._is_used(x)]
            by_hand = [x for x in used if files.get(x, x) in apart]
            masks = tuple(x for x in used if x not in by_hand)
        image = asked.image or (images[0] if len(images) == 1 else "image")
        if asked.image and not any(image in (step.writes or ()) for step in self._plan):
            _geometry.leaf_at(batch, image)  # It may be misspelt.
        written = {key for step in self._plan if step.moves for key in step.writes or ()}
        if not asked.image and image not in written and (new := written - stored - every):
            if len(new) > 1 and (boxes or masks or asked.keypoints or asked.map):
                raise core.ArgumentError(
                    f"The labels may belong to any of {sorted(new)}. Name one with follow(image=). "
                    + _BY_HAND
                )
            image = min(new)
        step = self._plan[self._place]
        is_random = any(each.moves and each.is_random for each in step.operations)
        if by_hand and is_random and image in (step.writes or ()) and every.isdisjoint(step.reads):
            raise core.ArgumentError(
                f"This step moves the image at random, and {by_hand[0]!r} would not follow, because it "
                f"has steps of its own. Begin with follow(masks={by_hand[0]!r}), and leave it only "
                f"those that the image does not get. {_BY_HAND}"
            )
        return dataclasses.replace(asked, image=image, boxes=boxes, masks=masks)

    def _origin(self, key: str, *, copied: bool) -> str:
        """Returns the key that earlier steps have copied or decoded a leaf from, or made it from at all."""
        for step in reversed(self._plan[: self._place]):
            for source, target in (
                _pairs(step) if step.is_copy or _decodes(step) or not copied else ()
            ):
                # "image/object/mask" is no part of a leaf "image".
                is_tree = step.is_copy and target not in self._present
                if key == target or (is_tree and paths.within(key, target)):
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
        return _decodes(next(later, Step()))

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
            may_be_list = not isinstance(own, core.Ragged)
            if path in self._masks:
                may_be_list = (
                    np.ndim(leaf) > 3 or np.asarray(batches.values_of(leaf)).dtype == object
                )
            if is_list or (may_be_list and np.array_equal(lengths, _geometry.lengths_of(own))):
                yield path


def _decodes(step: Step) -> bool:
    return any(each.kind == Kind.DECODE for each in step.operations)


def _pairs(step: Step) -> Iterator[tuple[str, str]]:
    return zip(step.reads, step.writes or (), strict=False)


def _parent(key: str) -> str:
    return key.rpartition("/")[0]
