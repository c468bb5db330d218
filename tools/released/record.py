"""Records the files and the Loader states of a release. Run `record FOLDER` once on that release."""

import dataclasses
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from feedline import edgetpu_bench, measure, pipeline, records, tfds_source, wavenet_input
from feedline.preprocessing import FeatureSpace, TextVectorization
from feedline.tfds_source import features
from feedline.tools.released import loaders

COLUMNS: dict[str, list[Any]] = {
    "id": [*range(20)],
    "price": [n * 7 % 20 / 4 for n in range(20)],
    "city": [["Oslo", "Lima", "Pune"][n % 3] for n in range(20)],
    "note": [f"a {['red', 'big red'][n % 2]} house" for n in range(20)],
}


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


def results_with_accuracy() -> dict[str, Any]:
    """Returns the results that hold an accuracy, by the names of their files."""
    share = measure.Interval(0.75, 0.25, 1.0)
    scores = edgetpu_bench.Evaluation(
        "model.tflite", "0" * 64, "cpu", {"threads": "1"}, 4, share, share, predictions=(0, 1, 1, 2)
    )
    changed = (edgetpu_bench.ChangedExample(2, "cat/2.png", 0, 0, 1),)
    change = edgetpu_bench.AccuracyChange(
        "regression", "a reason", "top1", share, 0.01, 0.75, changed, scores, scores
    )
    judgement = edgetpu_bench.Judgement(
        "model.tflite", "regression", 1.0, "a reason", True, 0.5, 1.5, accuracy=change
    )
    comparison = edgetpu_bench.Comparison((judgement,), 0.05)
    return {
        "evaluation.json": scores,
        "comparison.json": dataclasses.replace(comparison, measured=result()),
        "judged_run.json": dataclasses.replace(result(), comparison=comparison),
    }


def feature_space(output_mode: str) -> FeatureSpace:
    """Returns an adapted FeatureSpace that has each layer which learns from data."""
    declared = {
        "id": FeatureSpace.integer_categorical(8),
        "price": FeatureSpace.float_discretized(4),
        "city": FeatureSpace.string_categorical(),
        "note": FeatureSpace.feature("string", TextVectorization(output_mode="tf_idf"), "float"),
    }
    if output_mode == "dict":
        declared = {
            "id": FeatureSpace.float_rescaled(0.5, 1),
            "price": FeatureSpace.float_normalized(name="price"),
            "city": FeatureSpace.string_hashed(5, "int"),
        }
    crosses = [("city", "price")] if output_mode == "concat" else []
    space = FeatureSpace(declared, output_mode, crosses, crossing_dim=4)
    space.adapt(COLUMNS)
    return space


def _copy_inputs(folder: Path) -> None:
    """Copies the files that other programs wrote, which are the same for every release."""
    earlier = Path(__file__).with_name("7239db7")
    shutil.copytree(earlier / "photos", folder / "photos")
    for path in [*earlier.glob("table.*"), earlier / "letters.model"]:
        shutil.copyfile(path, folder / path.name)


def _write_episodes(folder: Path) -> None:
    def pixels(number: int) -> Any:
        return ((np.arange(48) + number) ** 2 % 251).astype(np.uint8).reshape(4, 4, 3)

    step = {"image": features.Image(shape=(4, 4, 3)), "action": features.Tensor((2,), "float32")}
    steps = (
        {
            "image": [pixels(9 * size + n) for n in range(size)],
            "action": np.arange(2 * size, dtype=np.float32).reshape(size, 2) ** 2 + size,
        }
        for size in range(2, 8)
    )
    episodes = {"train": [{"steps": each} for each in steps]}
    described = {"steps": features.Dataset(step)}
    tfds_source.write_dataset("robot", episodes, described, folder, num_shards=2)


def _write_learnt(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        made = pipeline.materialize(loaders.every_leaf(), path=scratch, version="1")
        assert isinstance(made, pipeline.Materialized)
        shutil.copytree(made.path, folder / "materialized")
    feature_space("concat").save(folder / "space.keras")
    feature_space("dict").save(folder / "dict_space.keras")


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
    for name, each in {"result.json": result(), **results_with_accuracy()}.items():
        edgetpu_bench.write_json(each, folder / name)


def main(folder: Path) -> None:
    """Fills a new folder."""
    folder.mkdir()
    for write in (_copy_inputs, _write_data, _write_episodes, _write_learnt):
        write(folder)
    states = {}
    for name, make in loaders.loaders(folder).items():
        loader = make()
        loader.seek(loaders.STEP)
        states[name] = {"state": loader.state_dict(), "follows": loaders.what_follows(loader)}
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in states.items())
    (folder / "states.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    (folder / "state.bin").write_bytes(pipeline.state_as_array(states["arrays"]["state"]).data)


if __name__ == "__main__":
    main(Path(os.environ.get("BUILD_WORKING_DIRECTORY", ""), sys.argv[1]))
