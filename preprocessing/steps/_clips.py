"""A step that picks some frames of each video."""

import functools
from typing import Any, Literal, Unpack

import numpy as np

from feedline import core, images
from feedline.core import batches
from feedline.pipeline import BatchInfo, draws
from feedline.preprocessing._step import Columns, Keys, Step, built_in, resolved


@built_in
def sample_clip(
    frames: int,
    stride: int = 1,
    where: Literal["random", "center", "even"] = "random",
    **keys: Unpack[Keys],
) -> Step:
    """Picks frames of each video, as in `sample_clip(16, stride=2)|decode(key='video')`.

    A video is a sequence of frames, such as TFDS's `Video`, or the bytes of a file such as an MP4. In
    a sequence, encoded frames stay encoded. A file needs the extra `video`, and gives upright RGB pixels,
    which a later `decode` passes on. It is decoded from the key frame before each chosen frame, or from
    its start unless it is MP4, MOV, WebM or Matroska. A short video repeats its last frame.

    Args:
        frames: The number of frames in a clip.
        stride: The distance from each frame to the next.
        where: "random" starts at a frame that is drawn from the row's seed. For evaluation, "center"
            takes the middle of the video, and "even" ignores `stride`, and takes the middle frame of
            each of `frames` equal parts.
        **keys: `key`, `inkey` and `outkey`. The default key is "video". Several keys share the draw.
    """
    frames = core.as_integer("frames", frames, 1, 1 << 16)
    stride = core.as_integer("stride", stride, 1, 1 << 30)
    core.check_choice("where", where, ["random", "center", "even"])
    sources, targets = resolved(keys, "video", "video")

    def chosen(draw: Any, length: Any) -> core.Array:
        if where == "even":
            return np.asarray((2 * np.arange(frames) + 1) * length // (2 * frames))
        spare = np.maximum(length - 1 - (frames - 1) * stride, 0)
        start = (draw * (spare + 1)).astype(np.int64) if where == "random" else spare // 2
        return np.asarray(np.minimum(start + stride * np.arange(frames), length - 1))

    def clips(key: str, leaf: Any, info: BatchInfo) -> Any:
        def name(row: Any) -> str:
            return f"{key!r} in row {row} (index {info.indices[row]})"

        drawn = draws.uniform(0, info.seeds) if where == "random" else np.zeros(len(leaf))
        leaf = core.object_array(leaf) if isinstance(leaf, list) else leaf
        if isinstance(leaf, core.Ragged) or np.ndim(leaf) > 1:
            lengths = (rows := batches.uniform_rows(leaf)).row_lengths()
            for row in np.flatnonzero(lengths == 0).tolist():
                raise core.DamagedDataError(f"{name(row)} has no frames.")
            places = rows.row_splits[:-1, None] + chosen(drawn[:, None], lengths[:, None])
            return batches.with_axes(rows.values[places.ravel()], places.shape)
        found = []
        for row, video in enumerate(leaf):
            choose = functools.partial(chosen, drawn[row])
            if isinstance(video, bytes):
                found.append(images.Video.clip(video, name(row), choose))
            elif isinstance(video, np.ndarray) and video.ndim and len(video):
                found.append(video[choose(len(video))])
            else:
                raise core.ArgumentTypeError(f"{key!r} must hold videos, not {video!r:.50}.")
        return batches.stack_leaf(key, found) if found else leaf

    def sampled(batch: Columns, info: BatchInfo) -> Columns:
        pairs = zip(sources, targets, strict=True)
        return batch | {target: clips(source, batch[source], info) for source, target in pairs}

    return Step(sources, targets, sampled, is_random=where == "random", may_decode=True)
