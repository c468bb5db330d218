"""Reads the data that models are evaluated on, and preprocesses it for each."""

import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from feedline import core, images, pipeline
from feedline.core import nest
from feedline.edgetpu_bench._settings import Settings
from feedline.edgetpu_bench.model import _batches
from feedline.preprocessing import inference

_THUMBNAIL = (96, 96)


class Examples:
    """A source, or an iterable of batches.

    Attributes:
        specs: The source's spec, by key.
    """

    def __init__(self, data: Any) -> None:
        self._data = data
        self._source = core.as_source(data) if isinstance(data, core.Source) else None
        is_iterable = isinstance(data, Iterable) and not isinstance(data, str | os.PathLike | dict)
        if self._source is None and not is_iterable:
            raise core.ArgumentTypeError(
                f"The data must be batches, such as a Loader or a list, or a dataset, and not {data!r:.60}."
            )
        spec = {} if self._source is None else core.spec_of(self._source)
        self.specs: dict[str, core.Spec] = {key: x for key, x in nest.flatten(spec) if x}

    def batches(self, settings: Sequence[Settings], task: str) -> Iterator[Sequence[Any]]:
        """Yields each batch in the form for each model.

        Boxes and masks stay in the original image, and "_moves" says how to bring predictions there.
        """
        shared = all(each.preprocess == settings[0].preprocess for each in settings)
        steps = [_batches.steps_of(each.preprocess) for each in settings[: 1 if shared else None]]
        image = self.specs.get("image")
        if image and image.meaning == "image" and image.dtype == object:
            steps = [_batches.with_decoding(each, "image") for each in steps]
        traced = [
            (task == "detection" or (task == "segmentation" and not inference.moves_several(each)))
            and inference.with_labels_unmoved(each)
            for each in steps
        ]

        def forms(batch: Any, info: pipeline.BatchInfo | None = None) -> Iterator[Any]:
            for plain, own in zip(steps, traced, strict=True):
                if not plain.steps:
                    yield batch
                    continue
                form = inference.traced(own, batch, info) if own else plain(batch, info, seed=0)
                # Reports name examples by these keys, so keep them even after keep("image", "label").
                ids = {key: batch[key] for key in _batches.ID_KEYS if key in batch}
                yield ids | form if isinstance(form, dict) else form

        def each_form(batch: Any, info: pipeline.BatchInfo | None = None) -> Sequence[Any]:
            return (*forms(batch, info),) * (len(settings) // len(steps))

        if (source := self._source) is None:
            yield from map(each_form, self._data)
            return
        size, readers = settings[0].batch_size, max(core.usable_cpus() - settings[0].threads, 1)
        try:
            with core.progress("Evaluating", count := len(source), "examples") as advance:
                loader = count and pipeline.Loader(
                    source, size, transform=each_form, threads=readers
                )
                for number, batch in enumerate(loader or ()):
                    yield batch
                    advance(min(size, count - number * size))
        except core.DamagedDataError as error:
            index, path = re.search(r"\(index (\d+)\)", str(error)), getattr(source, "path", None)
            if index and callable(path):  # A folder of images.
                raise core.DataError(f"{path(int(index[1]))}: {error}") from error
            raise

    def thumbnail(self, index: int) -> bytes | None:
        """Returns a small JPEG file of an example's image, if the data is a source that has one."""
        keys = [key for key, each in self.specs.items() if each.meaning == "image"] or ["image"]
        if self._source is None or keys[0] not in self.specs:
            return None
        (image,) = dict(nest.flatten(self._source.read(np.array([index]))))[keys[0]]
        if isinstance(image, bytes) and images.is_image_file(image):
            image = images.decode(image, orient=bool(self.specs[keys[0]].orient))
        if not (isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.ndim in (2, 3)):
            return None
        colours = np.atleast_3d(image)
        colours = colours[..., :3] if colours.shape[2] > 2 else colours[..., 0]
        picture = core.require("PIL.Image", "A report's pictures").fromarray(colours)
        picture.thumbnail(_THUMBNAIL)
        picture.save(file := io.BytesIO(), "jpeg")
        return file.getvalue()
