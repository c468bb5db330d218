"""`feedline edgetpu evaluate` and `compare --data`, on each kind of data."""

import json
import shutil

import numpy as np
import pytest

from feedline import images, tfds_source
from feedline.tools.testing import command, coral
from feedline.tools.testing.record_files import write_examples

COLOURS = ["blue", "green", "red"]
STEPS = "decode|resize(2)|value_range(-1, 1)|keep('image', 'label')"

# Each class is scored by its own channel.
WEIGHTS = np.tile(np.eye(3)[::-1], 4) / 2


def picture(number):
    """Its colour is its label, except that the first one's is wrong."""
    pixels = np.zeros((4 + number, 5, 3), np.uint8)
    pixels[..., 2 - (number or 1) % 3] = 200
    return images.encode_image(pixels, "png")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    examples = [{"image": picture(number), "label": number % 3} for number in range(40)]
    for number, each in enumerate(examples):
        for split in ["train", *["test"] * (each["label"] > 0)]:
            path = folder / "pictures" / split / COLOURS[each["label"]] / f"{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(each["image"])
    shutil.copytree(folder / "pictures/test", folder / "alone")
    features = {
        "image": tfds_source.features.Image(),
        "label": tfds_source.features.ClassLabel(names=COLOURS),
    }
    splits = {"train": examples[1:5], "test": examples}
    tfds_source.write_dataset("colours", splits, features, folder / "tfds")
    held = {"train": examples[:3], "holdout": examples[3:6]}
    tfds_source.write_dataset("out", held, features, folder / "held")
    write_examples(folder / "shards/a.tfrecord", examples)
    for split, some in splits.items():
        write_examples(folder / f"named/dev_set-{split}-00000-of-00001", some)
        write_examples(folder / f"nested/{split}/a.tfrecord", some)
    (folder / "latin.csv").write_bytes(b"a,label\n\xe9,0\n")
    coral.write_tree(folder / "junk", {"red/a.png": "no image"})
    (folder / "cut.tfrecord").write_bytes((folder / "shards/a.tfrecord").read_bytes()[:-9])
    background = np.vstack([np.ones((1, 12)) / 4, WEIGHTS])
    for name, weights in {"m": WEIGHTS, "damaged": WEIGHTS[::-1], "background": background}.items():
        coral.linear_model(folder / f"{name}.tflite", weights, (1, 2, 2, 3), "int8")
    return folder


@pytest.fixture(autouse=True)
def _inside(folder, monkeypatch):
    monkeypatch.chdir(folder)


@pytest.mark.parametrize(
    ("flags", "examples", "wrong"),
    [
        ("m.tflite --data tfds/colours", 40, 1),
        ("m.tflite --data colours --data_dir tfds --split train+test[:6]", 10, 1),
        ("m.tflite --data shards", 40, 1),
        ("m.tflite --data named", 40, 1),
        ("m.tflite --data nested --split train", 4, 0),
        ("m.tflite --data named --split train", 4, 0),
        ("m.tflite --data named --split all", 44, 1),
        ("m.tflite --data pictures/train --split train", 40, 1),
        ("m.tflite --data pictures --split train --batch_size 7", 40, 1),
        ("m.tflite --data pictures", 26, 0),
        ("m.tflite --data pictures/test", 26, 0),
        ("m.tflite --data alone --class_names blue,green,red", 26, 0),
        ("background.tflite --data tfds --split test --label_offset 1", 40, 1),
    ],
)
def test_each_kind_of_data(flags, examples, wrong):
    done = command("edgetpu", "evaluate", *flags.split(), "--preprocess", STEPS, "--json=-")
    found = json.loads(done.stdout)
    assert (found["examples"], found["top1"]["value"]) == (examples, 1 - wrong / examples)
    assert (found["top5"].keys(), found["top5"]["value"]) == ({"value", "low", "high"}, 1)


@pytest.mark.parametrize("data", ["pictures/train", "tfds"])
def test_images_are_decoded_without_being_asked_for(data):
    done = command("edgetpu", "evaluate", "m.tflite", "--data", data, "--preprocess=resize(2)")
    assert "Top-1   97.50%" in done.stdout


def test_a_table_and_a_regression_model(tmp_path):
    (tmp_path / "t.csv").write_text("area,rooms,price\n1.5,9,4\n2,9,4\n")
    model = coral.linear_model(tmp_path / "m.tflite", np.array([[2.0]]))
    flags = ["--input_key=area", "--label_key=price", "--task=regression", "--json=-"]
    done = command("edgetpu", "evaluate", model, "--data", tmp_path / "t.csv", *flags)
    found = json.loads(done.stdout)
    assert (found["predictions"], found["mae"]["value"], found["top1"]) == ([3, 4], 0.5, None)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("evaluate background.tflite --data tfds", "the data has 3. If the model's class 0"),
        ("evaluate m.tflite --data alone", "3 classes, but the data has 2"),
        ("evaluate m.tflite --data pictures/test/red", "a folder for each class"),
        ("evaluate m.tflite --data pictures --split tset", "Did you mean 'test'"),
        ("evaluate m.tflite --data shards --split test[:5]", "Only a TFDS dataset takes a split"),
        ("evaluate m.tflite --data shards --split test", "has no splits"),
        ("evaluate m.tflite --data pictures/train --split test", "has no splits"),
        ("evaluate m.tflite --data held/out", "with --split: train, holdout"),
        ("evaluate m.tflite --data tfds --split test[:0]", "no examples"),
        ("evaluate m.tflite --data tfds --preprocess decode|resize(3)", "the shape [3, 3, 3]"),
        (
            "evaluate m.tflite --data tfds --preprocess decode",
            "different shapes in different examples",
        ),
        ("evaluate m.tflite --data nowhere", "nowhere"),
        ("evaluate m.tflite --data named --split val", "no split 'val'. Available: test, train"),
        ("evaluate m.tflite --data junk", "junk/red/a.png: "),
        ("evaluate m.tflite --data latin.csv", "--encoding"),
        ("evaluate m.tflite --data cut.tfrecord", "cut.tfrecord"),
        ("compare m.tflite m.tflite --data cut.tfrecord --enable_assertion", "cut.tfrecord"),
        ("compare m.tflite m.tflite --data=", "--data is empty"),
        ("compare m.tflite m.tflite", "--preprocess needs --data"),
    ],
)
def test_what_does_not_fit(flags, message):
    name, *rest = flags.split()
    assert message in command("edgetpu", name, "--preprocess", STEPS, *rest, status=2).stderr


@pytest.mark.parametrize("flag", ["--label_offset=0", "--input_key=a", "--reference_kernels"])
def test_a_flag_for_accuracy_needs_data(flag):
    done = command("edgetpu", "compare", "m.tflite", "m.tflite", flag, status=2)
    assert f"{flag.partition('=')[0]} needs --data" in done.stderr


def test_numbered_folders_that_sort_out_of_order_give_a_warning(tmp_path):
    for name in ("1", "2", "10"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.png").write_bytes(picture(1))
    flags = ["edgetpu", "evaluate", "m.tflite", "--data", tmp_path, "--preprocess", STEPS]
    assert "--class_names 1,2,10" in command(*flags).stderr
    assert "sorted as text" not in command(*flags, "--class_names=1,10,2").stderr


def test_a_dataset_with_labels_and_images_of_no_declared_size(tmp_path):
    kinds = tfds_source.features
    features = {"image": kinds.Image(), "labels": kinds.ClassLabel(names=COLOURS)}
    examples = [{"image": np.full((2, 2, 3), 9, np.uint8), "labels": 0}] * 2
    tfds_source.write_dataset("small", {"test": examples}, features, tmp_path)
    assert "2 examples" in command("edgetpu", "evaluate", "m.tflite", "--data", tmp_path).stdout
    done = command("edgetpu", "evaluate", "background.tflite", "--data", tmp_path, status=2)
    assert "4 classes, but the data has 3" in done.stderr


def test_the_gate():
    def gate(candidate, *more, status):
        flags = ["--seconds=0.01", "--warmup=0", "--tolerance=99%", "--enable_assertion", *more]
        data = ["--data=pictures", "--split=train", "--preprocess", STEPS]
        return command("edgetpu", "compare", "m.tflite", candidate, *data, *flags, status=status)

    assert "100.00% of the predictions are equal" in gate("m.tflite", status=0).stdout
    (found,) = json.loads(gate("damaged.tflite", "--json=-", status=1).stdout)["models"]
    assert (found["verdict"], found["accuracy"]["agreement"]) == ("regression", 0.35)
    assert found["accuracy"]["changed"][0] == {
        "index": 1,
        "id": "blue/12.png",
        "label": 0,
        "baseline": 0,
        "candidate": 2,
    }
    gate("damaged.tflite", "--accuracy_tolerance=70%", status=0)
