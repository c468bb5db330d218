"""The tarballs: unpacked, read, and run, the aarch64 one as a Cortex-A53 on glibc 2.28. Bazel only."""

import dataclasses
import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from feedline.deploy import elf
from feedline.deploy.probe_data import write_probe_data
from feedline.tools.testing import assert_same, command, coral, image_cases, jpeg_cases, python
from feedline.tools.workloads import models as graphs

HERE = Path(__file__).parent
TARBALLS = {"aarch64": HERE / "coral_aarch64.tar.gz", "x86_64": HERE / "linux_x86_64.tar.gz"}
QEMU = Path(os.environ["TEST_SRCDIR"], "qemu/prefix")
SYSROOT = QEMU / "aarch64-conda-linux-gnu/sysroot/lib64"
QUICK = ["--processes=2", "--seconds=0.01", "--warmup=0", "--json=-"]


@dataclasses.dataclass
class Bundle:
    """An unpacked tarball, and the environment in which its programs run."""

    root: Path
    environment: dict

    def run(self, program, *arguments, status=0, **environment):
        """Returns what a program of `bin`, or one at an absolute path, prints."""
        # A board's own settings for Python, which would stop this one.
        env = {"PATH": "/usr/bin:/bin", "PYTHONHOME": "/nowhere"}
        env |= {name: os.environ[name] for name in ("PYTHONPATH", "FEEDLINE_CACHE_DIR")}
        env = {k: v for k, v in (env | self.environment | environment).items() if v}
        words = [self.root / "bin" / program, *arguments]
        done = subprocess.run(words, env=env, capture_output=True, text=True, cwd="/")
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def json(self, *words, **options):
        return json.loads(self.run(*words, **options))


@pytest.fixture(scope="module")
def bundles(tmp_path_factory, board):
    """Each unpacked into a read-only folder with an awkward name."""
    found = {}
    for cpu, tarball in TARBALLS.items():
        folder = tmp_path_factory.mktemp(cpu) / "my tools: 1"
        folder.mkdir()
        subprocess.run(["tar", "-xf", tarball, "-C", folder], check=True)
        subprocess.run(["chmod", "-R", "a-w", folder], check=True)
        found[cpu] = Bundle(folder / "feedline", board if cpu == "aarch64" else {})
    yield found
    subprocess.run(["chmod", "-R", "u+w", *(b.root.parent for b in found.values())], check=True)


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    """The environment of an emulated Dev Board, which has libedgetpu where Debian puts it."""
    root = tmp_path_factory.mktemp("root")
    (libraries := root / "usr/lib/aarch64-linux-gnu").mkdir(parents=True)
    shutil.copy(HERE / "fake_libedgetpu_aarch64.so", libraries / "libedgetpu.so.1")
    assert (SYSROOT / "libc-2.28.so").exists()
    for name in ("lib", "lib64"):
        (root / name).symlink_to(SYSROOT)
    return {"FEEDLINE_EMULATOR": f"{QEMU}/bin/qemu-execve-aarch64 -cpu cortex-a53 -L {root}"}


def test_the_size():
    assert TARBALLS["aarch64"].stat().st_size <= 70_000_000


@pytest.mark.parametrize("cpu", TARBALLS)
def test_nothing_of_the_build_is_in_it(cpu):
    with tarfile.open(TARBALLS[cpu]) as archive:
        for entry in archive:
            assert (entry.mtime, entry.uid, entry.uname) == (86400, 0, "")
            assert entry.isfile() or entry.isdir()
            if "/site-packages/feedline/" in entry.name and entry.isfile():
                assert b"/execroot/" not in archive.extractfile(entry).read(), entry.name
        names = archive.getnames()
    licences = "feedline numpy python pillow ai_edge_litert glibc/COPYING.LIB gcc-libs/COPYING3"
    assert {f"feedline/licenses/{name}" for name in licences.split()} <= set(names)


def unsatisfied(root, cpu):
    """Yields what the loader would miss, given nothing but the bundle."""
    binaries = {
        path: found for path in root.rglob("*") if path.is_file() and (found := elf.read(path))
    }
    assert len(binaries) > 2
    for path, found in binaries.items():
        if found.machine != elf.MACHINES[cpu]:
            yield f"{path} is {found.machine}"
        folders = [*map(Path, found.folders(str(path))), root / "lib", root / "lib/glibc"]
        # A wheel's libraries find one another through the path of the module that loads them.
        folders += [path.parent] * path.parent.name.endswith(".libs")
        for name, versions in found.needed.items():
            library = next(filter(None, (binaries.get(folder / name) for folder in folders)), None)
            missing = versions - library.versions if library else versions
            if missing or not library:
                yield f"{path} needs {name} {sorted(missing)}"


@pytest.mark.parametrize("cpu", TARBALLS)
def test_every_elf_file_is_satisfied(bundles, cpu):
    assert [*unsatisfied(bundles[cpu].root, cpu)] == []


def test_that_check_sees_a_wrong_processor_a_missing_library_and_an_old_one(bundles, tmp_path):
    (tmp_path / "lib/glibc").mkdir(parents=True)
    shutil.copy(SYSROOT / "libc.so.6", tmp_path / "lib/glibc")
    shutil.copy(next(bundles["aarch64"].root.rglob("libLiteRt.so")), tmp_path)
    shutil.copy(bundles["x86_64"].root / "lib/libz.so.1", tmp_path)
    found = "\n".join(unsatisfied(tmp_path, "aarch64"))
    assert all(words in found for words in ("is EM_X86_64", "needs libm.so.6", "GLIBC_2.34"))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A folder of data, and what the x86-64 build reads of it."""
    folder = tmp_path_factory.mktemp("data")
    write_probe_data(folder)
    return folder, json.loads(python((HERE / "probe.py").read_text(), folder))


@pytest.mark.parametrize(
    ("cpu", "environment"),
    [
        ("aarch64", {"FEEDLINE_ISA": "neon"}),
        ("aarch64", {"FEEDLINE_ISA": "portable"}),
        ("x86_64", {}),  # With the system's glibc.
        ("x86_64", {"FEEDLINE_EMULATOR": "env"}),  # With the bundled one.
    ],
)
def test_it_gives_the_same_bits(bundles, data, cpu, environment):
    folder, expected = data
    assert bundles[cpu].json("python", HERE / "probe.py", folder, **environment) == expected


@pytest.mark.parametrize("cpu", TARBALLS)
def test_the_image_steps_give_tensorflows_bits(bundles, tmp_path, cpu):
    cases = image_cases.Cases()
    given = cases.write(tmp_path / "cases")
    python(image_cases.RUN, given, tmp_path / "here")
    bundles[cpu].run("python", "-c", image_cases.RUN, given, tmp_path / "there")
    assert_same(cases.check(tmp_path / "there"), cases.check(tmp_path / "here"))


def test_the_jpeg_decoder_gives_the_bits_of_x86_on_arm(bundles, tmp_path):
    cases = jpeg_cases.Cases(300, seed=1)
    given, found = cases.write(tmp_path / "cases"), tmp_path / "found"
    bundles["aarch64"].run("python", "-c", jpeg_cases.RUN, given, found)
    cases.check(found)


@pytest.mark.parametrize("cpu", TARBALLS)
def test_workers_and_the_fast_png_decoder_are_there(bundles, cpu):
    code = (
        "import numpy, imagecodecs._deflate; from feedline import adapters, pipeline; "
        "print(*pipeline.Loader(adapters.ArraySource(numpy.arange(4)), 2, workers=1))"
    )
    assert bundles[cpu].run("python", "-c", code) == "[0 1] [2 3]\n"


def test_a_model_is_measured_through_a_symlink_and_not_as_a_board(bundles, tmp_path):
    arm = bundles["aarch64"]
    (tmp_path / "fl").symlink_to(arm.root / "bin/feedline")
    words = [tmp_path / "fl", "edgetpu", "run", *QUICK, "--processes=1"]
    Image.new("RGB", (9, 9)).save(picture := tmp_path / "a.jpg")
    small = coral.cast_model(tmp_path / "small.tflite", "uint8", (1, 4, 4, 3))
    assert arm.json(*words, small, "--input", picture)["models"][0]["trials"]
    models = [arm.root / "models/model.tflite", coral.compiled_model(tmp_path / "tpu.tflite")]
    found = arm.json(*words, *models, "--timeout=300")
    assert [model["placement"] for model in found["models"]] == ["cpu", "edgetpu"]
    assert all(model["latency"]["p50"]["value"] > 0 for model in found["models"])
    assert (found["machine"]["name"], found["machine"]["emulated"]) == ("emulated_aarch64", True)
    assert "say nothing about a real board" in found["warnings"][0]


@pytest.mark.parametrize("kind", ["uint8", "convolutions"])
def test_evaluate_gives_the_same_predictions_on_aarch64(bundles, tmp_path, kind):
    rng, model = np.random.default_rng(0), tmp_path / "m.tflite"
    for number in range(60):
        path = tmp_path / f"images/{number % 10}/{number}.{'jpg' if number % 3 else 'png'}"
        path.parent.mkdir(parents=True, exist_ok=True)
        noise = rng.integers(0, 256, (4, 4, 3), np.uint8)
        Image.fromarray(noise).resize(rng.integers(20, 60, 2).tolist()).save(path)
    if kind == "convolutions":
        graphs.classifier(model, 8, 10, layers=1)
    else:
        coral.linear_model(model, rng.uniform(-0.2, 0.2, (10, 192)), (1, 8, 8, 3), kind)
    steps = "decode|resize_small(10)|central_crop(8)|value_range(-1, 1)"
    flags = ["evaluate", model, "--data", tmp_path / "images", "--preprocess", steps, "--json=-"]
    if kind == "uint8":  # The fast kernels for uint8 round differently.
        flags.append("--reference_kernels")
    here = json.loads(command("edgetpu", *flags).stdout)
    there = bundles["aarch64"].json("feedline", "edgetpu", *flags)
    assert (here["examples"], len(set(here["predictions"])) > 4) == (60, True)
    assert all(here[name] == there[name] for name in ("predictions", "top1", "top5"))


@pytest.mark.parametrize("kind", ["classifier", "detector", "segmenter"])
def test_predict_gives_the_same_answers_on_aarch64(bundles, tmp_path, kind):
    model, picture = tmp_path / "m.tflite", tmp_path / "a.jpg"
    noise = np.random.default_rng(0).integers(0, 256, (4, 4, 3), np.uint8)
    Image.fromarray(noise).resize((50, 30)).save(picture)
    if kind == "classifier":
        graphs.classifier(model, 16, 10, layers=1)
    elif kind == "detector":
        coral.detector(model, np.eye(3))
    else:
        coral.segmenter(model)
    flags = ["edgetpu", "predict", model, picture, "--preprocess=letterbox(16)", "--json=-"]
    (here,) = json.loads(command(*flags).stdout)
    (there,) = bundles["aarch64"].json("feedline", *flags, "--output", tmp_path, "--timeout=300")
    assert len(here["predictions"]) > 1
    for ours, theirs in zip(here["predictions"], there["predictions"], strict=True):
        assert all(theirs[key] == pytest.approx(ours[key], abs=1e-4) for key in ours)
    assert Image.open(there["drawn"]).size == (50, 30)


def test_the_command_is_also_a_module(bundles):
    version = bundles["x86_64"].run("feedline", "--version")
    assert version.startswith("feedline ")
    assert bundles["x86_64"].run("python", "-m", "feedline", "--version") == version


def test_emulation_is_seen_without_being_told(bundles):
    code = (
        "import os; from feedline import measure; del os.environ['FEEDLINE_EMULATOR']; "
        "print(measure.is_emulated())"
    )
    assert bundles["aarch64"].run("python", "-c", code) == "True\n"


def test_compiled_models_go_to_the_boards_pycoral_with_the_boards_environment(bundles, tmp_path):
    own = coral.board_python(tmp_path / "board", pycoral=True).parent
    given = {
        "PATH": f"{own}:/usr/bin:/bin",
        "LD_LIBRARY_PATH": str(coral.fake_library(tmp_path).parent),
        "PYTHONPATH": "/mine",
        "PYTHONHOME": "",
    }
    models = (
        coral.cast_model(tmp_path / "cpu.tflite"),
        coral.compiled_model(tmp_path / "tpu.tflite"),
    )
    found = bundles["x86_64"].json("feedline", "edgetpu", "run", *models, *QUICK, **given)
    assert [m["setup"]["runtime"] for m in found["models"]] == ["ai-edge-litert", "pycoral"]
    Image.new("RGB", (9, 9)).save(picture := tmp_path / "a.png")
    (own / "environment").unlink()
    words = ["edgetpu", "predict", models[1], picture, "--preprocess=decode(1)|resize((1, 8))"]
    (found,) = bundles["x86_64"].json("feedline", *words, "--json=-", **given)
    assert len(found["predictions"]) == 5
    seen = (own / "environment").read_text()
    assert "my tools" not in seen
    assert {"PYTHONPATH=/mine", f"LD_LIBRARY_PATH={tmp_path}"} <= set(seen.splitlines())


def test_doctor_checks_the_manifest(bundles, tmp_path):
    doctor, damaged = ["feedline", "edgetpu", "doctor"], Bundle(tmp_path / "feedline", {})

    def manifest(bundle, status):
        check, *_ = bundle.json(*doctor, "--library=/none", "--json", status=status)
        return check["name"], check["status"], "models/model.tflite" in check["found"]

    assert manifest(bundles["x86_64"], 3) == ("manifest", "ok", False)
    subprocess.run(["tar", "-xf", TARBALLS["x86_64"], "-C", tmp_path], check=True)
    (damaged.root / "models/model.tflite").write_bytes(b"cut")
    assert manifest(damaged, 1) == ("manifest", "failed", True)
    next(tmp_path.rglob("_multiarray_umath*.so")).unlink()
    assert "The bundle cannot start" in damaged.run(*doctor, status=1)


@pytest.mark.parametrize(
    "name", ["wavenet_input", "adapters", "records", "tfds_source", "edgetpu_bench", "hashing"]
)
def test_the_benchmarks_run_without_their_peers(bundles, name):
    flags = [
        "--rounds=1",
        "--json",
        "--examples=32" if name == "edgetpu_bench" else "--scale=0.002",
    ]
    printed = bundles["x86_64"].run("python", "-m", f"feedline.{name}.benchmark", *flags)
    assert json.loads(printed)["results"]
    assert "tf.data" not in printed
