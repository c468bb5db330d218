"""Trains and evaluates a small PyTorch detector on TFRecords of TensorFlow's Object Detection API.

Run it as `detection.py 'train.record*' CLASSES`, where the labels go from 1 to CLASSES. The boxes and
their labels follow each crop and flip, because feedline knows the API's keys.
"""

import itertools
import os
from typing import Any

import numpy as np
from absl import app, flags

import feedline as fl
from feedline import core, records

torch = core.require("torch", "This example")
nn = torch.nn

_STEPS = flags.DEFINE_integer("steps", 300, "The number of batches to train on.", lower_bound=1)

_SIZE, _CELLS, _WIDTH, _MOST_OBJECTS, _BATCH_SIZE = 64, 8, 32, 100, 16

# Only these features are read. They are lists even if every image has one object.
SCHEMA: records.Schema = {
    "image/encoded": records.Fixed("string"),
    "image/object/class/label": records.Variable("int64"),
    **{
        f"image/object/bbox/{x}": records.Variable("float32")
        for x in ("ymin", "xmin", "ymax", "xmax")
    },
}
TRAIN = "decode(inkey='image/encoded')|ssd_crop|flip_lr"
EVALUATE = "decode(inkey='image/encoded')"
# The four lists of edges become one list of boxes. Lists are padded with 0, the background's label.
COMMON = (
    f"|resize({_SIZE})|value_range(-1, 1)|channels_first"
    "|convert_boxes('yxyx', 'yxyx', inkey='image/object/bbox')|copy('image/object/class/label', 'labels')"
    f"|tolen({_MOST_OBJECTS}, pad_value=0, key=['boxes', 'labels'])|keep('image', 'boxes', 'labels')"
)

_CENTRES = torch.cartesian_prod(*[(torch.arange(_CELLS) + 0.5) / _CELLS] * 2)


def predict(model: Any, images: Any) -> tuple[Any, Any]:
    """Returns the logits of the classes, and a box, for each cell of a grid."""
    cells = model(images).flatten(2).transpose(1, 2)
    return cells[..., 4:], _CENTRES.repeat(1, 2) + cells[..., :4] / _CELLS


def loss(model: Any, batch: Any) -> Any:
    """Asks each cell for the smallest object that covers its centre, or else for the background."""
    logits, boxes = predict(model, batch["image"])
    starts, ends = batch["boxes"][:, None].split(2, dim=-1)
    covers = ((starts < _CENTRES[:, None]) & (_CENTRES[:, None] < ends)).all(-1)
    chosen, has_object = torch.where(covers, (ends - starts).prod(-1), 2).argmin(-1), covers.any(-1)
    labels = batch["labels"].gather(1, chosen) * has_object
    errors = (boxes - batch["boxes"].take_along_dim(chosen[..., None], 1)).abs().sum(-1)
    box_loss = errors[has_object].sum() / has_object.sum().clamp(min=1)
    return nn.functional.cross_entropy(logits.transpose(1, 2), labels) + 3 * box_loss


def hits(model: Any, batch: Any) -> int:
    """Counts the images whose surest detection has an object's class, and an IoU with it above 0.5."""
    logits, boxes = predict(model, batch["image"])
    scores, labels = logits.softmax(-1)[..., 1:].max(-1)
    best = scores.argmax(1, keepdim=True)
    pairs = torch.stack(
        torch.broadcast_tensors(boxes.take_along_dim(best[..., None], 1), batch["boxes"])
    )
    starts, ends = pairs.split(2, dim=-1)
    shared = (ends.amin(0) - starts.amax(0)).clamp(min=0).prod(-1)
    overlaps = shared / ((ends - starts).prod(-1).sum(0) - shared)
    return int(((overlaps > 0.5) & (labels.gather(1, best) + 1 == batch["labels"])).any(1).sum())


def main(argv: list[str]) -> None:
    """Prints how often the detector is right on a held-out fifth of the images."""
    if len(argv) != 3 or not argv[2].isdecimal():
        raise app.UsageError("Give the TFRecord files, and the number of classes.")
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))  # Where `bazel run` was typed.
    data = fl.load(argv[1], schema=SCHEMA)
    held_out = np.arange(len(data)) % 5 == 0
    train, validation = data[~held_out], data[held_out]
    torch.manual_seed(0)
    model = nn.Sequential()
    for inputs, stride in [(3, 2), (_WIDTH, 2), (_WIDTH, 2), (_WIDTH, 1), (_WIDTH, 1)]:
        model.extend([nn.Conv2d(inputs, _WIDTH, 3, stride, 1), nn.BatchNorm2d(_WIDTH), nn.ReLU()])
    model.append(nn.Conv2d(_WIDTH, 4 + 1 + int(argv[2]), 1))
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    loader = train.loader(_BATCH_SIZE, shuffle=True, epochs=None, transform=TRAIN + COMMON)
    for batch in itertools.islice(loader.to_torch(), _STEPS.value):
        optimizer.zero_grad()
        loss(model, batch).backward()
        optimizer.step()

    model.eval().requires_grad_(False)
    batches = validation.loader(_BATCH_SIZE, transform=EVALUATE + COMMON).to_torch()
    right = sum(hits(model, batch) for batch in batches)
    print(f"The surest detection is right in {right / len(validation):.1%} of the held-out images.")


if __name__ == "__main__":
    app.run(main)
