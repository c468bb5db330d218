"""The arrays that a model is fed: seeded random ones, or the user's files."""

import math
import os
import re
from collections.abc import Sequence

import numpy as np

from feedline import core
from feedline.edgetpu_bench._settings import Path, Settings
from feedline.edgetpu_bench.model._model import ModelInfo, Tensor

_MOST_VALUES = 2**28
_RAW_SUFFIXES = (".bin", ".raw")


def arrays_for(model: ModelInfo, settings: Settings, warnings: list[str]) -> list[core.Array]:
    """Returns an array for each input."""
    files = assigned(model, settings.inputs, "input")
    shapes = assigned(model, settings.input_shapes, "input shape")
    rng = np.random.default_rng(settings.seed)
    arrays = []
    for tensor, file, stated in zip(model.inputs, files, shapes, strict=True):
        shape = tensor.shape if stated is None else _shape(model, tensor, stated)
        if min(shape, default=0) < 0 or math.prod(shape) > _MOST_VALUES:
            raise core.DataError(
                f"{model.path}: input {tensor.name!r} has the shape {shape}, which is too large or not valid."
            )
        dynamic = stated is None and -1 in tensor.signature[1:]
        if file is not None:
            arrays.append(_from_file(file, tensor, tensor.signature if dynamic else shape))
            continue
        arrays.append(_random(tensor, shape, rng))
        if dynamic:
            found = f"Input {tensor.name!r} is dynamic, and ran as {list(shape)}."
            warnings.append(f"{found} Set its size with --input_shape.")
    return arrays


def real_values(tensor: Tensor, array: core.Array, dtype: type = np.float64) -> core.Array:
    """Dequantises a tensor's values. Those of an unquantised tensor are returned unchanged."""
    if not is_quantised(tensor) or array.dtype.kind not in "iu":
        return array
    real: core.Array = np.subtract(array, sum(tensor.zero_points[:1]), dtype=dtype)
    return real * tensor.scales[0]


def is_quantised(tensor: Tensor) -> bool:
    """Whether it has one scale. A scale of 0 stands for none."""
    return len(tensor.scales) == 1 and tensor.scales[0] != 0


def stored_values(tensor: Tensor, values: core.Array, origin: str) -> core.Array:
    """Converts values to the tensor's dtype. Floats are quantised if the tensor is quantised."""
    dtype = _dtype(tensor)
    if (values.dtype.kind in "SU") != (dtype.kind == "S") or values.dtype.kind not in "biufcSU":
        raise core.DataError(
            f"{origin} holds {values.dtype}, and input {tensor.name!r} takes {tensor.dtype}."
        )
    if dtype.kind == "S":
        return values if values.dtype.kind == "S" else np.char.encode(values)
    if values.dtype == dtype:
        return values
    if dtype.kind in "iu" and is_quantised(tensor) and values.dtype.kind == "f":
        values = levels(tensor, values)
    with np.errstate(invalid="ignore"):
        stored = values.astype(dtype)
    if dtype.kind in "biu" and (stored != values).any():
        raise core.DataError(
            f"{origin} holds {values[stored != values][0]}, which does not fit the {dtype} of "
            f"input {tensor.name!r}."
        )
    return stored


def levels(tensor: Tensor, values: core.Array) -> core.Array:
    """Returns the nearest of a quantised tensor's stored values, still as floats."""
    limits, found = np.iinfo(tensor.dtype), np.asarray(values / tensor.scales[0])
    found += sum(tensor.zero_points[:1])
    rounded: core.Array = np.rint(found, out=found)
    return rounded.clip(limits.min, limits.max, out=found)


def short_name(tensor: Tensor) -> str:
    """Returns an input's name without what the converter adds to it."""
    return tensor.key or re.sub(r"^serving_default_|:0$", "", tensor.name)


def assigned(model: ModelInfo, given: Sequence[Path], what: str) -> list[str | None]:
    """Returns each input's entry, or None. Entries are "NAME=VALUE", or values in the inputs' order."""
    names = [tensor.name for tensor in model.inputs]
    places = {short_name(tensor): place for place, tensor in enumerate(model.inputs)}
    places |= {name: place for place, name in enumerate(names)}
    found: list[str | None] = [None] * len(names)
    # The named entries go first, so that the others fill what is left.
    entries = [os.fspath(each) for each in given]
    for entry in sorted(entries, key=lambda each: each.partition("=")[0] not in places):
        name, equals, value = entry.partition("=")
        if equals and name in places:
            found[places[name]] = value
        elif equals and not os.path.exists(entry):
            raise core.ArgumentError(
                f"{model.path} has no input {name!r}. {core.did_you_mean(name, names)}"
            )
        elif None in found:
            found[found.index(None)] = entry
        else:
            raise core.ArgumentError(
                f"No input is left for the {what} {entry}: {model.path} has only the inputs {names}."
            )
    return found


def _shape(model: ModelInfo, tensor: Tensor, text: str) -> tuple[int, ...]:
    sizes = re.findall(r"[^,x ]+", text.strip("[]() "))
    shape = tuple(int(size) for size in sizes if re.fullmatch("[0-9]{1,10}", size))
    if len(shape) != len(sizes) or not fits(tensor, shape):
        raise core.ArgumentError(
            f"{model.path}: input {tensor.name!r} takes the shape {list(tensor.signature)}, where "
            f"-1 is any size, and not {text!r}."
        )
    return shape


def fits(tensor: Tensor, shape: tuple[int, ...]) -> bool:
    """Whether an input takes this shape."""
    pairs = zip(tensor.signature, shape, strict=False)
    return len(shape) == len(tensor.signature) and all(known in (-1, size) for known, size in pairs)


def _dtype(tensor: Tensor) -> np.dtype:
    if tensor.dtype.startswith(("bfloat", "float8")):
        return np.dtype(np.float32)  # The worker narrows it.
    if tensor.dtype in ("int2", "int4", "uint4", "resource", "variant") or " " in tensor.dtype:
        raise core.DataError(
            f"Input {tensor.name!r} has the type {tensor.dtype}, which no runtime's Python API accepts."
        )
    return np.dtype("S" if tensor.dtype == "string" else tensor.dtype)


def _random(tensor: Tensor, shape: tuple[int, ...], rng: "np.random.Generator") -> core.Array:
    dtype = _dtype(tensor)
    if dtype.kind == "S":
        return np.asarray(rng.integers(0, 10**8, shape)).astype("S8")
    if dtype.kind in "iu" and (tensor.scales or dtype.itemsize == 1):
        limits = np.iinfo(dtype)
        return np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))
    # Other integers are likely to be indices, and nearly any table has two rows.
    values = rng.integers(0, 2, shape) if dtype.kind in "biu" else rng.random(shape)
    return np.asarray(values, dtype)


def _from_file(path: str, tensor: Tensor, shape: tuple[int, ...]) -> core.Array:
    """Reads an input from a file. In `shape`, -1 stands for whatever size the file has."""
    with core.storage_errors("read the input", path), open(path, "rb") as file:
        if path.lower().endswith(_RAW_SUFFIXES):
            content, dtype = file.read(), _dtype(tensor)
            if -1 in shape or not content or len(content) != math.prod(shape) * dtype.itemsize:
                raise core.DataError(
                    f"{path} has {len(content):,} bytes, which is not {tensor.dtype} of shape {list(shape)}."
                )
            return np.frombuffer(content, dtype).reshape(shape)
        if file.read(6) != b"\x93NUMPY":
            return _image(path, tensor, shape)
    try:
        values = np.array(np.load(path, mmap_mode="r"))
    except Exception as error:  # NumPy lets through what its parser of the header raises.
        raise core.DataError(f"{path} cannot be read as an array: {error}") from None
    found = f"{path} has the shape {list(values.shape)}"
    if not fits(tensor, values.shape) and not fits(tensor, (values := values[None]).shape):
        raise core.DataError(f"{found}, and input {tensor.name!r} takes {list(tensor.signature)}.")
    if -1 not in shape and values.shape[1:] != shape[1:]:
        raise core.DataError(f"{found}, and --input_shape says {list(shape)}.")
    return stored_values(tensor, values, path)


def _image(path: str, tensor: Tensor, shape: tuple[int, ...]) -> core.Array:
    """Reads and resizes an image: as pixels for uint8, minus 128 for int8, and 0 to 1 for floats."""
    images = core.require("PIL.Image", "An image as input")
    unbatched = len(shape) == 3 and shape[2] in (1, 3) and shape[0] != 1
    dtype, full = _dtype(tensor), (1, *shape) if unbatched else (*shape, 1)[:4]
    takes_pixels = dtype.kind == "f" or dtype.name in ("uint8", "int8")
    if not (takes_pixels and len(shape) in (3, 4) and full[3] in (1, 3) and all(full)):
        raise core.DataError(
            f"Input {tensor.name!r} is {tensor.dtype} {list(shape)}, which is not an image, so {path} must "
            "be an .npy or a .bin file."
        )
    try:
        with images.open(path) as image:
            upright = core.require("PIL.ImageOps", "An image as input").exif_transpose(image)
            width = upright.width if full[2] < 0 else full[2]
            size = width, upright.height if full[1] < 0 else full[1]
            pixels = np.asarray(upright.convert("RGB" if full[3] == 3 else "L").resize(size))
    except (OSError, ValueError, SyntaxError, images.DecompressionBombError) as error:
        raise core.DataError(
            f"{path} is not an image, an .npy or a .bin file that can be read: {error}"
        ) from None
    values = pixels / 255 if dtype.kind == "f" else pixels.astype(int) + np.iinfo(dtype).min
    batch = np.stack([np.atleast_3d(values).astype(dtype)] * abs(full[0]))
    chosen: core.Array = batch[0] if unbatched else batch if len(shape) == 4 else batch[..., 0]
    return chosen
