"""The suffixes of media files, and how boxes and masks follow a photo that decoding turns upright.

Most tools show a photo upright, and annotate that. Others annotate the pixels as they are stored, which
shows only if the turn exchanges the sides: the annotation then has the stored shape.
"""

import contextlib
import io

from feedline import core, images

IMAGES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".jp2", ".j2k", ".avif", ".tga", ".pcx", ".qoi"),
)
SOUNDS = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".au", ".m4a")
MASK_NAME = r"(.*[._/])?(seg|segmentation|mask|label|annotation)s?"  # Of a field or a column.

_TRANSPOSES = {5: "TRANSPOSE", 6: "ROTATE_270", 7: "TRANSVERSE", 8: "ROTATE_90"}


def upright_masks(masks: core.Array, photos: core.Array) -> core.Array:
    """Replaces the file of each mask that has its photo's stored shape with one that is turned."""
    for row, (mask, photo) in enumerate(zip(masks, photos, strict=True)):
        if mask and (turn := _turn(photo)) and _shape(mask) == _shape(photo) != 0:
            pillow = core.require("PIL.Image", "Turning a mask")
            with contextlib.suppress(images.DamagedImageError), images.opened(mask) as file:
                file.transpose(pillow.Transpose[_TRANSPOSES[turn]]).save(out := io.BytesIO(), "PNG")
                masks[row] = out.getvalue()
    return masks


def upright_boxes(boxes: core.Ragged, shapes: core.Array, photos: core.Array) -> core.Ragged:
    """Turns the boxes that were drawn on a stored shape. `shapes` has the sign of width - height."""
    for row, (shape, photo) in enumerate(zip(shapes, photos, strict=True)):
        if (turn := _turn(photo)) and shape == _shape(photo) != 0:
            own = boxes.values[boxes.row_splits[row] : boxes.row_splits[row + 1]]
            ys, xs = own[:, ::2].copy(), own[:, 1::2].copy()
            own[:, 1::2] = 1 - ys[:, ::-1] if turn in (6, 7) else ys
            own[:, ::2] = 1 - xs[:, ::-1] if turn in (7, 8) else xs
    return boxes


def _turn(photo: bytes) -> int | None:
    return found if photo and (found := images.orientation(photo)) in _TRANSPOSES else None


def _shape(image: bytes) -> int:
    """Returns the sign of width - height, as stored. It is 0 for damage, which decoding reports."""
    with contextlib.suppress(images.DamagedImageError), images.opened(image) as file:
        return int(file.width > file.height) - int(file.width < file.height)
    return 0
