"""Images, sounds, text, and the descriptions of how to preprocess them."""

import io
import itertools
import json
import re
import string
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

from feedline import images, preprocessing
from feedline.core import sounds
from feedline.images import _formats
from feedline.tools.fuzz.targets._target import Target, allow_errors
from feedline.tools.testing import assert_same, jpeg_cases, pictures


def _frames(jpeg: bytes) -> list[tuple[bytes, bytes]]:
    """Returns the height and the width in whatever looks like a frame's header."""
    return re.findall(rb"(?=\xff[\xc0-\xc3\xc5-\xcf]...(..)(..))", jpeg, re.DOTALL)


class Image(Target):
    """PNG and JPEG files. The native PNG decoder must agree with libpng."""

    _steps = preprocessing.preprocess(
        "decode(orient=True)|inception_crop(5, method='area')|flip_lr|randaug|value_range"
    )

    def seeds(self) -> Iterator[bytes]:
        """Yields small files of each kind."""
        yield from (
            pictures.saved(mode, "PNG", (5, 7), compress_level=0)
            for mode in ("L", "LA", "RGB", "RGBA")
        )
        yield from (pictures.jpeg(kind, (19, 21)) for kind in pictures.JPEGS)
        turned = b"Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 274, 3, 1, 6, 0, 0)
        yield from (pictures.saved("RGB", kind, (9, 70), exif=turned) for kind in ("JPEG", "PNG"))

    def check(self, data: bytes) -> None:
        """Repairs a PNG's checksums, or every mutation would be rejected there. Skips large images."""
        if data.startswith(_formats.PNG):
            content, at = bytearray(data), 8
            while at + 12 <= len(content) and (
                end := at + 8 + int.from_bytes(content[at : at + 4])
            ) + 4 <= len(content):
                content[end : end + 4] = zlib.crc32(content[at + 4 : end]).to_bytes(4)
                at = end + 4
            data, sizes = bytes(content), [content[16:20], content[20:24]]
        elif data.startswith(_formats.JPEG):
            sizes = [bytearray(size) for frame in _frames(data) for size in frame]
        else:
            return
        if all(int.from_bytes(size) < 1000 for size in sizes):
            with allow_errors():
                self._steps({"image": [data]}, seed=len(data))
            with allow_errors():
                pixels = images.decode(data)
                if data.startswith(_formats.PNG):
                    assert_same(pixels, _formats.decode(data, 3))


class Jpeg(Target):
    """JPEG files. Whatever feedline's decoder takes, libjpeg must take too, and give the same bits."""

    def seeds(self) -> Iterator[bytes]:
        """Yields files of each form. The larger ones fill the scanner's lanes."""
        rng = np.random.default_rng(0)
        for size in [(19, 21), (9, 150), (100, 90)] * 20:
            yield jpeg_cases.sound_file(rng, size)

    def check(self, data: bytes) -> None:
        """The box and the options follow from the bytes. Skips large pictures."""
        sizes = [tuple(map(int.from_bytes, frame)) for frame in _frames(data)]
        if not data.startswith(_formats.JPEG) or not sizes or not all(sizes[0]):
            return
        if all(height * width < 1_000_000 for height, width in sizes):
            case = jpeg_cases.Case.draw(data, sizes[0], np.random.default_rng(zlib.crc32(data)))
            if (found := case.pixels("own")) is not None:
                assert_same(found, case.pixels("libjpeg"))


class Sound(Target):
    """WAV files. Whatever is decoded must be what libsndfile reads."""

    def seeds(self) -> Iterator[bytes]:
        """Yields a plain file."""
        soundfile.write(file := io.BytesIO(), np.arange(9) / 9, 8000, format="WAV")
        yield file.getvalue()

    def check(self, data: bytes) -> None:
        """Compares the samples and the rate."""
        with allow_errors():
            samples, rate, _ = sounds.decode(data)
            with soundfile.SoundFile(io.BytesIO(data)) as file:
                expected = file.read(len(samples) + 1, samples.dtype.name, always_2d=True)
                assert (samples.tobytes(), rate) == (expected.tobytes(), file.samplerate)


class Steps(Target):
    """Strings of preprocessing steps."""

    def seeds(self) -> Iterator[bytes]:
        """Yields most of the steps."""
        yield b"resize((3, 9), 'bicubic', True)|random_crop(2)|pad_to_shape([5, None, 4], 1, 'both')"
        yield b"resize_small(7)|inception_crop(4, 5, 90)|randaug|value_range(-1, 1, [0, 1, 2], 9.5, True)"
        yield b"to_float|random_zoom((0.1, 1), (0.5, 2))|random_contrast(0, 2)|random_hue(0.5)|to_uint8"
        yield b"resize((9, 20), 'lanczos3', True, True)|central_zoom(0.5)|random_saturation(0, 2)"
        yield b"standardize({'mean': [0, 1], 'std': [1, 2]}, key='x')|widen(3, key='x', mask_key='m')"
        yield b"random_resized_crop(5, (0.1, 1), (0.5, 2))|normalize(0.5, 0.2)|channels_first|keep('image')"
        yield b"onehot(5, 'x', 'y')|choice([1, 2], 'x')|strfmt('{x}')|lower|setdefault('z', 1)|concat(['y'])"
        yield b"timm_randaug('rand-m9-n5-p1-mstd1-inc1')|trivial_augment|random_erasing(1, mode='const')"
        yield b"maybe(.8, color_jitter(.4, .4, .2, .1), grayscale())|views(2, gaussian_blur(3), solarize(9))"
        yield b"resize_small(7, 'bicubic', like='torchvision')|central_crop(9, like='torchvision')|flip_ud"
        yield b"follow('b', 'm')|ssd_crop|scale_jitter(9)|convert_boxes('yxyx', 'xywh', key='b')"
        yield b"randu('fliplr')|det_fliplr|inception_box|crop_box|letterbox(8)|tolen(3, pad_value=0, key='x')"

    def check(self, data: bytes) -> None:
        """Skips the steps that open files, and runs a string only if its numbers are small."""
        text = data.decode(errors="replace")
        if not text.isascii() or re.search("lookup|tok|read_file", text):
            return
        with allow_errors():
            steps = preprocessing.preprocess(text)
            if not re.search(r"\d[\w.]{2}", text) and text.count("views") < 2:
                image, boxes = pictures.picture(6, 9, 3)[None], np.array([[[0, 0.2, 0.5, 1]]])
                batch = {"image": image, "m": image[..., 0], "b": boxes, "x": np.array([[1, 2]])}
                steps(batch, seed=len(data))


class Text(Target):
    """Texts, one on each line, which are split and looked up. Python's string methods are the oracle."""

    short_run = 700

    def seeds(self) -> Iterator[bytes]:
        """Yields words, and characters of each size."""
        yield "The cat, the CAT!\n\n é\t世界 😀 and a word of many bytes".encode()

    def check(self, data: bytes) -> None:
        """Every token must come back from the vocabulary."""
        texts = [b"a", *data.split(b"\n")]
        plain = [text.lower().translate(None, string.punctuation.encode()) for text in texts]
        for split, rows in {
            "whitespace": [text.split() for text in plain],
            "character": [[*map(str.encode, text.decode(errors="replace"))] for text in plain],
        }.items():
            layer = preprocessing.TextVectorization(split=split, ngrams=2, ragged=True)
            layer.adapt(texts)
            tokens = [token.encode(errors="surrogateescape") for token in layer.get_vocabulary()]
            found = [[tokens[index] for index in row] for row in layer(texts)]
            assert found == [[*row, *map(b" ".join, itertools.pairwise(row))] for row in rows]


class KerasConfig(Target):
    """The `config.json` of a `.keras` file."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        space = preprocessing.FeatureSpace(
            {"a": "string_categorical", "b": "float_discretized", "c": "float_normalized"},
            crosses=[("a", "b")],
            num_discretization_bins=2,
        )
        space.adapt({"a": ["x", "y"], "b": [1, 2], "c": [3, 4]})
        self._seed = json.dumps({"class_name": "FeatureSpace", "config": space.get_config()})
        (folder / "metadata.json").write_text("{}")

    def seeds(self) -> Iterator[bytes]:
        """Yields the config of a small FeatureSpace."""
        yield self._seed.encode()

    def check(self, data: bytes) -> None:
        """Requires a FeatureSpace that loads to survive a round trip through its config."""
        (self.folder / "config.json").write_bytes(data)
        with allow_errors():
            preprocessing.load_layer(self.folder, "a_preprocessor")
        with allow_errors():
            config = preprocessing.FeatureSpace.load(self.folder).get_config()
            assert repr(preprocessing.FeatureSpace.from_config(config).get_config()) == repr(config)
