"""feedline's JPEG decoder against libjpeg-turbo and TensorFlow."""

import numpy as np
import pytest
from PIL import Image

from feedline import images
from feedline.images import operations
from feedline.tools.testing import assert_same, instruction_sets, jpeg_cases, python
from feedline.tools.testing.oracle import tf
from feedline.tools.testing.pictures import JPEGS, jpeg, picture, saved


@pytest.fixture(scope="module")
def cases():
    return jpeg_cases.Cases(500)


def test_every_instruction_set_gives_libjpegs_bits_or_refuses(cases, tmp_path):
    given = cases.write(tmp_path / "cases")
    for name in instruction_sets():
        python(jpeg_cases.RUN, given, tmp_path / name, FEEDLINE_ISA=name)
        cases.check(tmp_path / name)


def test_what_it_takes_is_what_tensorflow_decodes(cases):
    taken = 0
    for case in cases.sound + cases.damaged:
        if case.then or (found := case.pixels("own")) is None:
            continue
        y, x, height, width = case.box
        method = "INTEGER_ACCURATE" if case.precise else ""
        if case.cropped:
            expected = tf.io.decode_and_crop_jpeg(*case[:3], dct_method=method)
        else:
            whole = tf.io.decode_jpeg(case.file, case.channels, dct_method=method)
            expected = whole.numpy()[y : y + height, x : x + width]
        assert_same(found[0], np.asarray(expected))
        taken += 1
    assert taken > 1500


def test_the_files_of_a_batch_leave_nothing_behind(cases):
    files = [case.file for case in cases.sound[::4]]
    chains = ([operations.decode(decoder=name)] for name in ("fastest", "libjpeg"))
    assert_same(*(images.run(chain, files) for chain in chains))


@pytest.mark.parametrize(
    "file",
    [
        jpeg("progressive", (40, 50)),
        jpeg("CMYK", (40, 50)),
        saved("RGB", "JPEG", keep_rgb=True),
        jpeg("restarts", (40, 50)).replace(b"\xff\xd1", b"\xff\xd3"),
        jpeg("4:2:0", (40, 50))[:-200] + b"\xff\xd9",
    ],
    ids=["progressive", "CMYK", "RGB", "wrong restart", "bits run out"],
)
def test_other_files_go_to_libjpeg(file):
    with pytest.raises(images.ImageError, match="needs libjpeg"):
        images.run([operations.decode(decoder="own")], [file])
    assert_same(images.decode(file), tf.io.decode_jpeg(file, 3).numpy())


@pytest.mark.parametrize("kind", JPEGS)
@pytest.mark.parametrize(
    ("shrink_to", "ratio"), [(1, 8), (13, 8), (14, 4), (51, 2), (52, 1), (999, 1)]
)
def test_scaled_decoding_is_tensorflows(kind, shrink_to, ratio):
    file, box = jpeg(kind, (101, 230)), (2, 11, 9, 13)
    expected = tf.io.decode_jpeg(file, 3, ratio).numpy()
    assert_same(images.run([operations.decode(shrink_to=shrink_to)], [file])[0], expected)
    for cropped in (False, True):
        chain = [operations.decode(shrink_to=shrink_to, cropped=cropped), operations.given_crop()]
        part = tf.io.decode_and_crop_jpeg(file, box, 3, ratio) if cropped else expected[2:11, 11:24]
        assert_same(images.run(chain, [file], given=np.array(box))[0], np.asarray(part))


def test_a_large_photograph_is_never_whole_in_memory(tmp_path):
    Image.fromarray(picture(90, 60, 3)).resize((4000, 6000)).save(tmp_path / "large", "JPEG")
    code = """
        import re, sys
        from feedline import images
        from feedline.images import operations as ops
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
        file = open(sys.argv[1], "rb").read()
        images.decode_and_crop(file, (0, 0, 9, 9))
        before = peak()
        for method in ("bilinear", "area", "lanczos3"):
            images.run([ops.decode(), ops.resize(224, method, True)], [file])
        print(peak() - before)
    """
    assert int(python(code, tmp_path / "large")) < 4000 * 6000 * 3 / 3
