"""Writes videos and LeRobot datasets, with PyAV and PyArrow."""

import importlib
import io
import json
import os
from pathlib import Path
from typing import Any

import av
import numpy as np

pa: Any = importlib.import_module("pyarrow")
parquet: Any = importlib.import_module("pyarrow.parquet")

FPS = 30
TASKS = ("pick the cube", "öffne die Tür")

_PATHS = {
    "v2": ("data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
           "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"),
    "v3": ("data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
           "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"),
}  # fmt: skip


def video(frames: Any, codec: str, kind: str = "mp4", **options: str) -> bytes:
    """Returns a file with these RGB frames. The options are FFmpeg's, for the codec."""
    os.environ.setdefault("SVT_LOG", "1")
    with av.open(file := io.BytesIO(), "w", kind) as container:
        stream: Any = container.add_stream(codec, FPS, options=options)
        stream.height, stream.width, _ = frames[0].shape
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        container.mux(stream.encode())
    return file.getvalue()


def write(
    files: list[list[int]], cameras: dict[str, list[bytes]], version: str, folder: Any
) -> dict[str, Any]:
    """Writes episodes of the lengths in `files`, and each camera's video of each. Returns the columns."""

    def place(name: str) -> Path:
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        return path

    lengths, episodes = np.concatenate(files), list[dict[str, Any]]()
    steps, columns = np.concatenate([*map(np.arange, lengths)]), dict[str, Any]()
    columns["action"] = np.random.default_rng(0).random((len(steps), 7), np.float32)
    columns["timestamp"], columns["index"] = np.float32(steps / FPS), np.arange(len(steps))
    columns["frame_index"], columns["task_index"] = steps, steps // 3 % 2
    columns["episode_index"] = np.arange(len(lengths)).repeat(lengths)
    features = {k: {"dtype": x.dtype.name, "shape": x.shape[1:] or [1]} for k, x in columns.items()}
    table = pa.table({name: [*values] for name, values in columns.items()})
    data_path, video_path = _PATHS[version[:2]]
    end = 0
    for number, own in enumerate(files):
        fields = dict.fromkeys(["episode_index", "file_index"], number)
        fields |= {"episode_chunk": number // 2, "chunk_index": 0}
        parquet.write_table(table[end : end + sum(own)], place(data_path.format(**fields)))
        for name, videos in cameras.items():
            (path := place(video_path.format(video_key=name, **fields))).write_bytes(videos[number])
            with av.open(path) as opened:
                shape = [opened.streams.video[0].height, opened.streams.video[0].width, 3]
            features[name] = {"dtype": "video", "shape": shape}
        for start, length in zip(np.cumsum([0, *own]), own, strict=False):
            row = {"episode_index": len(episodes), "length": length, "dataset_from_index": end}
            row["dataset_to_index"] = end = end + length
            where = {"chunk_index": 0, "file_index": number, "from_timestamp": start / FPS}
            parts = ["data", *(f"videos/{name}" for name in cameras)] * (version == "v3.0")
            episodes.append(row | {f"{part}/{k}": x for part in parts for k, x in where.items()})
    info = {"codebase_version": version, "fps": FPS, "chunks_size": 2, "features": features}
    info |= {"total_episodes": len(lengths), "total_frames": end}
    info |= {"data_path": data_path, "video_path": video_path}
    place("meta/info.json").write_text(json.dumps(info))
    key = "__index_level_0__" if version == "v3.0" else "task"
    tasks = [{"task_index": number, key: text} for number, text in enumerate(TASKS)]
    for name, rows in {"tasks": tasks, "episodes/chunk-000/file-000": episodes}.items():
        if version == "v3.0":
            parquet.write_table(pa.Table.from_pylist(rows), place(f"meta/{name}.parquet"))
        else:
            place(f"meta/{name.partition('/')[0]}.jsonl").write_text(
                "\n".join(map(json.dumps, rows))
            )
    return columns
