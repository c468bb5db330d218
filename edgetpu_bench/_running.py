"""`Model`, which runs a model on your own inputs."""

import collections
import itertools
import os
import threading
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from feedline import core, images, preprocessing
from feedline.core import nest
from feedline.edgetpu_bench._results import Box, Prediction
from feedline.edgetpu_bench._settings import Path, Settings
from feedline.edgetpu_bench.model import _batches, _decoding, _inputs
from feedline.edgetpu_bench.model._batches import Batch
from feedline.edgetpu_bench.runner._measuring import Subject
from feedline.edgetpu_bench.runner._serving import Server
from feedline.edgetpu_bench.runner._worker import SharedArrays
from feedline.preprocessing import inference

# Calibration leaves a few values beyond an input's range. More suggest the wrong preprocessing.
_MOST_CLIPPED = 0.05

_NUMBERS = itertools.count()


class Call(NamedTuple):
    """A batch that the worker has been sent. `size` is the number of examples in each inference."""

    request: int
    file: SharedArrays
    examples: int
    size: int


class Model:
    """A `.tflite` model that is loaded in a worker process, until `close` or the end of a `with` block.

    A recurrent model keeps its state from one example and one call to the next, until `reset`.
    Threads may share a Model, and Models on the same device share a worker. If the worker crashes or
    hangs, this and each later call raise a `DeviceError` with the cause.

    `classify`, `detect` and `segment` take one image: a file's bytes or path, or an array of
    `(height, width, channels)`. A file is turned upright, as its EXIF orientation says.

    Args:
        path: The file.
        preprocess: The steps of your evaluation during training. Those for labels are left out, and so
            is `decode` for an image that is already an array.
        labels: The names of the classes, as in `Settings`.
        settings: How the model is run, as for `evaluate`.
        **overrides: Fields of `Settings`, which override those of `settings`.

    Attributes:
        info: What `inspect` returns for the file.
        labels: The names of the classes, by id.
    """

    def __init__(
        self,
        path: Path,
        preprocess: Any = None,
        labels: Path | Sequence[str] | Mapping[int, str] | None = None,
        *,
        settings: Settings | None = None,
        **overrides: Any,
    ) -> None:
        self._settings = settings = Settings.of(settings, overrides)
        self._steps = _batches.steps_of(preprocess or settings.preprocess)
        self._first_key, self._image_key = inference.image_keys(self._steps)
        self._steps_by_keys: dict[Any, preprocessing.Preprocess] = {}
        self.labels = _decoding.class_names(settings.labels if labels is None else labels)
        self._subject = Subject(os.path.basename(path), [os.fspath(path)], settings, timed=False)
        self.info = self._subject.models[0]
        self._names = _decoding.output_names(self.info)
        self._clipped: collections.Counter[str] = collections.Counter()
        self._values: collections.Counter[str] = collections.Counter()
        self._lock, self._number = threading.Lock(), next(_NUMBERS)
        self._is_open, self._is_reset, self._has_warned = True, False, False
        self._server = Server.of(self._subject)
        self._files = [self._server.new_file(), self._server.new_file()]
        described = self._subject.described(self.info, [])
        self._wait(self._server.send(model=self._number, load=described))

    def _wait(self, loading: int) -> None:
        self._server.answer(loading)
        for warning in () if self.info.segments else self._subject.warnings:
            warnings.warn(f"{self._subject.name}: {warning}", stacklevel=3)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if self._is_open:
            self._is_open = False
            self._server.release(self._number, at_once=kind is not None)

    def close(self) -> None:
        """Unloads the model, and closes the device unless another Model uses it."""
        self.__exit__(None)

    def reset(self) -> None:
        """Makes the next example start from the model's initial state."""
        self._is_reset = True

    def __call__(self, batch: Any) -> dict[str, core.Array]:
        """Preprocesses and quantises a batch of any size, and runs the model on each example.

        Args:
            batch: A dict by the inputs' names, or an array or a list of files' bytes for the only one.

        Returns:
            Each output with a row for each example, by its name in the model's signature if there is
                one. A quantised output is dequantised to float32.
        """
        is_ready = not (self._steps.steps or isinstance(batch, list))
        return self._run(batch if is_ready else self._preprocessed(batch))

    def classify(self, image: Any, top_k: int = 5, threshold: float = -np.inf) -> list[Prediction]:
        """Returns up to `top_k` classes whose score is at least `threshold`. In a tie the lower id wins."""
        top_k = core.as_integer("top_k", top_k, 1)
        output, origin = self._output(self._one(image)[0])
        if len(_batches.squeezed(output.shape)) > 1:
            raise core.DataError(f"{origin} is {[*output.shape]}, and not a score for each class.")
        scores = output.ravel().astype(float)
        best = np.argsort(-scores, kind="stable")[:top_k].tolist()
        found = (Prediction(n, float(scores[n]), self.labels.get(n)) for n in best)
        return [each for each in found if each.score >= threshold]

    def detect(self, image: Any, threshold: float = 0.5) -> list[Prediction]:
        """Returns the objects whose score is at least `threshold`, best first.

        Each `box` is in the image's own pixels, and may reach past its edges.
        """
        outputs, moves, image = self._one(image)
        found = self._objects(outputs)
        found = found.take(found.scores >= threshold)
        boxes = (inference.boxes_before(found.boxes, moves) * (self._size(image) * 2)).tolist()
        rows = zip(found.classes.tolist(), found.scores.tolist(), boxes, strict=True)
        return [Prediction(n, score, self.labels.get(n), Box(*box)) for n, score, box in rows]

    def segment(self, image: Any) -> core.Array:
        """Returns the class of each of the image's pixels. It is 255 where the steps cropped the image."""
        outputs, moves, image = self._one(image)
        mask = self._class_map(outputs)
        return inference.mask_before(mask, moves, self._size(image), _decoding.IGNORED)

    def _size(self, image: bytes | core.Array) -> tuple[int, ...]:
        if isinstance(image, bytes):
            return images.size_of(image, inference.is_upright(self._steps))
        return image.shape[:2]

    def _pixels(self, path: Path) -> core.Array:
        return images.decode(_content(path), orient=inference.is_upright(self._steps))

    def _one(self, image: Any) -> tuple[dict[str, core.Array], core.Array, bytes | core.Array]:
        """Returns an image's outputs, how the steps moved it, and the image as bytes or as an array."""
        if isinstance(image, str | os.PathLike):
            try:
                return self._one(_content(image))
            except images.ImageError as error:
                raise core.DataError(f"{image}: {error.problem}") from error
        if isinstance(image, bytes | bytearray | memoryview):
            leaf = core.object_array([bytes(image)])
        elif (leaf := np.atleast_3d(image)[None]).ndim != 4 or np.ndim(image) < 2:
            raise core.ArgumentError(
                "An image is a file's bytes or path, or an array of (height, width, channels), and not "
                f"{type(image).__name__} of shape {np.shape(image)}. For a batch, call the model itself."
            )
        outputs = self._run(batch := self._preprocessed(leaf))
        return {name: x[0] for name, x in outputs.items()}, Batch(batch).moves(1)[0], leaf[0]

    def _preprocessed(self, batch: Any) -> Any:
        key = self._first_key
        if isinstance(batch, list):
            batch = core.object_array(batch) if _batches.holds_files(batch) else np.array(batch)
        batch = dict(batch) if isinstance(batch, Mapping) else {key: batch}
        leaves = dict(nest.flatten(batch))
        files = _batches.holds_files(leaves.get(key)) and self.info.inputs[0].dtype != "string"
        if (steps := self._steps_by_keys.get((files, *leaves))) is None:
            steps = _batches.with_decoding(self._steps, key) if files else self._steps
            steps = inference.for_inputs(steps, leaves, decoded=key in leaves and not files)
            self._steps_by_keys[files, *leaves] = steps
        return inference.traced(steps, batch)

    def _run(self, batch: Any) -> dict[str, core.Array]:
        with self._lock:
            call = self._send(self._inputs(Batch(batch)), self._files[0])
            outputs = self._outputs(call, np.float32)
        if not self._has_warned and (found := self._clipping()):
            self._has_warned = True
            warnings.warn(found[0], stacklevel=3)
        return outputs

    def _inputs(self, batch: Batch) -> list[tuple[core.Array, str]]:
        """Returns the values for each input, and how errors name them."""
        keys = _batches.keys_for(self.info, batch, self._settings, self._image_key)
        return [(batch.input(key), f"The data's {key!r}" if key else "The data") for key in keys]

    def _send(
        self, inputs: list[tuple[core.Array, str]], file: SharedArrays, *, afresh: bool = False
    ) -> Call:
        """Starts the inferences. With `afresh`, the state is reset before each."""
        if not self._is_open:
            raise core.ArgumentError(f"The Model of {self.info.path} is closed.")
        self._server.check()
        arrays, counts = [], set()
        for tensor, (values, origin) in zip(self.info.inputs, inputs, strict=True):
            stored, clipped = _batches.stored(tensor, values, origin)
            stored, size = _batches.in_calls(tensor, stored, origin)
            self._clipped[tensor.name] += clipped
            self._values[tensor.name] += values.size
            arrays.append(stored)
            counts.add((len(values), size))
        if len(counts) != 1 or not len(arrays[0]):
            raise core.DataError(
                f"The inputs of {self.info.path} must all have the same batch size, which is not 0."
            )
        with core.storage_errors("write the inputs to", file.path):
            places = file.put(arrays)
        resets, self._is_reset = len(arrays[0]) if afresh else int(self._is_reset), False
        sent = self._server.send(model=self._number, file=file.path, arrays=places, resets=resets)
        return Call(sent, file, *counts.pop())

    def _outputs(self, call: Call, dtype: type) -> dict[str, core.Array]:
        """Waits for the outputs, and dequantises them to this dtype."""
        outputs, arrays = {}, call.file.get(self._server.answer(call.request)["arrays"])
        for name, tensor, array in zip(self._names, self.info.outputs, arrays, strict=True):
            if array.shape[1:2] == (call.size,):
                array = array.reshape(len(array) * call.size, *array.shape[2:])[: call.examples]
            elif call.size > 1:
                raise core.DataError(
                    f"Output {name!r} of {self.info.path} must have one row for each example of a batch."
                )
            real = _inputs.real_values(tensor, array, dtype)
            outputs[name] = array.copy() if real is array else real
        return outputs

    def _clipping(self) -> list[str]:
        return [
            f"{count / self._values[name]:.0%} of the values are outside the range of the quantised "
            f"input {name!r}, and were clipped. Check that the preprocessing is the same as in training."
            for name, count in self._clipped.items()
            if count > _MOST_CLIPPED * self._values[name]
        ]

    def _output(self, outputs: dict[str, core.Array]) -> tuple[core.Array, str]:
        """Returns the one array of an example's outputs that is to be read, and how errors name it."""
        if decode := self._settings.postprocess:
            output, origin = np.asarray(decode(outputs)), "What postprocess returns"
        else:
            name = self._names[_decoding.chosen_output(self.info, self._settings.output_name)]
            output, origin = np.asarray(outputs[name]), f"Output {name!r} of {self.info.path}"
        if output.dtype.kind not in "biuf":
            raise core.DataError(f"{origin} is {output.dtype}, which cannot be scored.")
        return output, origin

    def _objects(self, outputs: dict[str, core.Array]) -> _decoding.Objects:
        decode = self._settings.postprocess
        return _decoding.objects(decode(outputs) if decode else outputs, self.info.path)

    def _class_map(self, outputs: dict[str, core.Array]) -> core.Array:
        output, origin = self._output(outputs)
        return _decoding.class_map(output, self.info, origin)


def _content(path: Path) -> bytes:
    with core.storage_errors("read", path), open(path, "rb") as file:
        return file.read()
