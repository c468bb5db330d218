"""Records a release's interface, and sample files that it writes. Run `record FOLDER` once on the release."""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from feedline import edgetpu_bench, records, tfds_source, wavenet_input
from feedline.tfds_source import features
from feedline.tools.released import interface, loaders


def example(number: int) -> dict[str, Any]:
    """Returns an example of the dataset."""
    return {
        "image": np.arange(number, number + 12, dtype=np.uint8).reshape(2, 2, 3),
        "label": number % 2,
        "text": f"text {number}".encode(),
        "tokens": np.arange(number % 4),
    }


def result() -> edgetpu_bench.Run:
    """Returns the result of a run."""
    trial = edgetpu_bench.Trial(3, 2, (1.0, 1.5), (1.25, 1.75), 2, ((0.5, 0.25),), 80, 4)
    machine = edgetpu_bench.Machine("x86_64", None, "a processor", 2, False, None, None, None, ())
    model = edgetpu_bench.ModelResult("model.tflite", ("model.tflite",), trials=(trial, trial))
    return edgetpu_bench.Run("2026-01-01T00:00:00+00:00", machine, (model,))


def _write_data(folder: Path) -> None:
    described = {
        "image": features.Image(shape=(2, 2, 3)),
        "label": features.ClassLabel(names=["even", "odd"]),
        "text": features.Text(),
        "tokens": features.Tensor((None,), "int64"),
    }
    examples = [*map(example, range(20))]
    tfds_source.write_dataset("tiny", {"train": examples}, described, folder, num_shards=3)
    for first, name in ((0, "loose-0"), (6, "loose-1.gz")):
        with records.Writer(folder / name) as writer:
            for number in range(first, first + 6):
                writer.write_example({"id": number, "weight": number / 4, "name": str(number)})
    with tempfile.TemporaryDirectory() as scratch:
        for star in range(1, 6):
            rows = [f"{step}.5,{100 + step * star % 7}\n" for step in range(9 + 2 * star)]
            Path(scratch, f"kic{star}.csv").write_text("".join(["time,flux\n", *rows]))
        wavenet_input.convert_light_curves(scratch, folder / "curves")
    edgetpu_bench.write_json(result(), folder / "result.json")


def _write_lines(path: Path, entries: dict[str, Any]) -> None:
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main(folder: Path) -> None:
    """Fills a new folder."""
    folder.mkdir()
    _write_data(folder)
    states = {}
    for name, make in loaders.loaders(folder).items():
        loader = make()
        loader.seek(loaders.STEP)
        states[name] = {"state": loader.state_dict(), "follows": loaders.what_follows(loader)}
    _write_lines(folder / "states.json", states)
    _write_lines(folder / "names.json", interface.names())
    _write_lines(folder / "flags.json", interface.flags())


if __name__ == "__main__":
    main(Path(os.environ.get("BUILD_WORKING_DIRECTORY", ""), sys.argv[1]))
