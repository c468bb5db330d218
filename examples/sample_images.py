"""Draws a small folder of labelled JPEGs to try feedline on: `python sample_images.py FOLDER`."""

from pathlib import Path

import numpy as np
from absl import app
from PIL import Image, ImageDraw

_COLOURS = {"apple": (200, 30, 40), "lemon": (230, 210, 40), "plum": (90, 40, 140)}
_IMAGES_PER_CLASS = 100


def draw(colour: tuple[int, int, int], rng: np.random.Generator) -> Image.Image:
    """Returns a picture of random size, with a disc of that colour on a noisy background."""
    height, width = rng.integers(96, 160, 2)
    image = Image.fromarray(rng.integers(60, 200, (height, width, 3), np.uint8))
    x, y = rng.uniform(0.35, 0.65, 2) * (width, height)
    radius = rng.uniform(0.35, 0.45) * min(height, width)
    ImageDraw.Draw(image).ellipse((x - radius, y - radius, x + radius, y + radius), colour)
    return image


def main(arguments: list[str]) -> None:
    """Writes one subfolder for each class."""
    if len(arguments) != 2:
        raise app.UsageError("Give the folder to write the images into.")
    rng = np.random.default_rng(0)
    for name, colour in _COLOURS.items():
        folder = Path(arguments[1], name)
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(_IMAGES_PER_CLASS):
            draw(colour, rng).save(folder / f"{number}.jpg")
    print(f"Wrote {len(_COLOURS) * _IMAGES_PER_CLASS} images of {len(_COLOURS)} classes.")


if __name__ == "__main__":
    app.run(main)
