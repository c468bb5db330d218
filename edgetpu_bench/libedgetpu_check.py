"""What Google's libedgetpu does, and what feedline makes of it. Bazel only.

These tests run on the stand-in. With `--libedgetpu=FOLDER` they run on the real libraries instead, over
a simulated USB bus, which keeps the stand-in true to them. The folder holds, at any depth, the x86-64
-std and -max builds of Google's last release, and one with RuntimeVersion(13).
"""

import collections
import dataclasses
import hashlib
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

from feedline import edgetpu_bench
from feedline.tools.testing import command, coral, python

VERSION = """
import ctypes, sys
version = ctypes.CDLL(sys.argv[1]).edgetpu_version
version.restype = ctypes.c_char_p
print(version())
"""
X86_64 = 62


@pytest.fixture(scope="module")
def bus(tmp_path_factory):
    return coral.simulated_bus(tmp_path_factory.mktemp("bus"))


@pytest.fixture(scope="module")
def libraries(request, tmp_path_factory, bus):
    builds, given = ("new-max", "new-std", "old-max"), request.config.getoption("libedgetpu")
    if given is None:
        return {name: coral.fake_library(tmp_path_factory.mktemp(name), name) for name in builds}
    assert given, "Pass --libedgetpu=FOLDER."
    found = {}
    for path in Path(os.environ.get("BUILD_WORKING_DIRECTORY", ""), given).rglob("libedgetpu.so*"):
        content = path.read_bytes()
        if content[:4] == b"\x7fELF" and content[18] == X86_64:
            old = "RuntimeVersion(13)" in python(VERSION, path, LD_LIBRARY_PATH=str(bus))
            found[("old", "new")[not old] + ("-max", "-std")[b"is throttled" in content]] = path
    assert found.keys() >= {*builds}, f"{given} has only {sorted(found)}. {__doc__}"
    return found


@pytest.fixture(scope="module")
def pythons(tmp_path_factory):
    versions = ("2.9.1", "2.11.0", "2.14.0")
    return {each: coral.board_python(tmp_path_factory.mktemp(each), each) for each in versions}


@pytest.fixture
def settings(libraries, pythons, bus, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(bus))
    monkeypatch.setenv("FAKE_LOG", str(tmp_path / "log"))
    return edgetpu_bench.Settings(
        python=pythons["2.9.1"],
        library=libraries["new-max"],
        processes=1,
        seconds=0.01,
        warmup=0,
        system_root=tmp_path,
    )


@pytest.fixture
def model(tmp_path):
    return coral.compiled_model(tmp_path / "model.tflite")


@pytest.fixture
def log(tmp_path):
    """Counts what the devices have seen."""
    return lambda: collections.Counter((tmp_path / "log").read_text().splitlines())


def only(model, settings, **options):
    (result,) = edgetpu_bench.run(model, settings, **options).models
    return result


def checks(model, settings, **options):
    return {each.name: each for each in edgetpu_bench.doctor(model, settings, **options)}


def test_the_pair_in_the_manual_works(settings, model):
    manual = (Path(__file__).parents[1] / "docs/guides/edgetpu_bench.md").read_text()
    (version,) = set(re.findall(r"pip install tflite-runtime==([\d.]+)", manual))
    flags = ["--python", settings.python, "--library", settings.library]
    found = json.loads(command("edgetpu", "doctor", model, *flags, "--json").stdout)
    found = {each["name"]: each["found"] for each in found if each["status"] == "ok"}
    assert f"tflite_runtime {version}" in found["runtime"]
    assert found["pairing"] == "The model ran on the Edge TPU."
    assert checks(None, settings)["pairing"].status == "ok"
    data = [(np.zeros((5, 8)), np.arange(5))] * 2
    evaluation = edgetpu_bench.evaluate(model, data, settings, reference_kernels=True)
    assert (evaluation.examples, evaluation.placement) == (10, "edgetpu")


def test_two_models_predict_on_one_opening_of_the_device(settings, model, log):
    image = np.zeros((1, 8, 1), np.uint8)
    with (
        edgetpu_bench.Model(model, settings=settings) as first,
        edgetpu_bench.Model(model, settings=settings) as second,
    ):
        assert [len(each.classify(image)) for each in (first, second, first)] == [5] * 3
    assert sum(count for line, count in log().items() if line.startswith("opened")) == 1


@pytest.mark.parametrize("runtime", ["2.11.0", "2.14.0", "ai-edge-litert"])
def test_a_newer_runtime_is_named_as_the_cause(settings, model, pythons, runtime):
    settings = dataclasses.replace(settings, python=pythons.get(runtime))
    for tried in (None, model):
        pairing = checks(tried, settings)["pairing"]
        assert (pairing.status, runtime in pairing.found) == ("failed", True)
        assert "2.9.1 or older" in pairing.remedy
    # With 2.11, whether a process crashes depends on what happens to lie in its memory.
    error = only(model, settings, processes=3).error
    assert error or runtime == "2.11.0"
    assert not error or re.search(f"does not match [a-z -]*{runtime}.*2.9.1 or older", error)
    assert "--input" not in (error or "")


def test_a_library_older_than_the_runtime_opens_and_is_a_mismatch(settings, model, libraries, log):
    settings = dataclasses.replace(settings, library=libraries["old-max"])
    error = only(model, settings).error
    assert "RuntimeVersion(13), and is older than tflite-runtime 2.9.1: they do not match" in error
    assert not re.search("too old|permission", error)
    assert log() == {"opened 2-1 at 500 MHz": 1}
    found = checks(None, settings)
    assert (found["devices"].status, found["pairing"].status) == ("ok", "failed")


@pytest.mark.parametrize(
    ("build", "asked", "clock", "megahertz"),
    [
        ("new-max", None, "max", 500),
        ("new-max", "low", "low", 62),
        ("new-std", None, "high", 250),
        ("new-std", "medium", "medium", 125),
        ("new-std", "max", "high", 250),
    ],
)
def test_the_real_clock_and_the_librarys_hash_are_recorded(
    settings, model, libraries, log, build, asked, clock, megahertz
):
    found = only(model, settings, library=libraries[build], clock=asked)
    assert (found.setup["clock"], log()) == (clock, {f"opened 2-1 at {megahertz} MHz": 1})
    sha256 = hashlib.sha256(libraries[build].read_bytes()).hexdigest()
    assert found.setup["libedgetpu_sha256"] == sha256
    assert ["-std build" in each for each in found.warnings] == [True] * (asked == "max")


def test_a_baseline_from_another_build_is_inconclusive(settings, model, libraries, tmp_path):
    baseline = edgetpu_bench.run(model, settings, clock="max", processes=2)
    edgetpu_bench.write_json(baseline, path := tmp_path / "baseline.json")
    found = edgetpu_bench.run(
        model, settings, reference=path, library=libraries["new-std"], clock="max", processes=2
    ).comparison
    assert (found.verdict, found.failed) == ("inconclusive", False)
    assert "another build of libedgetpu (clock max, and now high)" in found.models[0].reason


@pytest.fixture
def three_fresh_devices(tmp_path, monkeypatch):
    (tmp_path / "firmware").mkdir()
    monkeypatch.setenv("FAKE_FIRMWARE", str(tmp_path / "firmware"))
    monkeypatch.setenv("FAKE_DEVICES", "uuu")


@pytest.mark.usefixtures("three_fresh_devices")
@pytest.mark.parametrize(("device", "port"), [(None, 1), ("usb:1", 2)])
def test_every_process_opens_the_same_device(settings, model, log, device, port):
    found = only(model, settings, processes=4, device=device)
    assert log() == {f"opened 2-{port} at 500 MHz": 4}
    assert found.setup["device_path"] == f"/sys/bus/usb/devices/2-{port}"


@pytest.mark.usefixtures("three_fresh_devices")
def test_fresh_devices_at_once_are_each_opened(settings, model, tmp_path):
    _, together = edgetpu_bench.run(model, settings, device="all").models
    at_once = (tmp_path / "log").read_text().splitlines()[-3:]
    assert sorted(line.split()[1] for line in at_once) == ["2-1", "2-2", "2-3"]
    assert (len(together.trials), len(together.setup["device_path"].split())) == (3, 3)


def test_no_permission_gives_the_udev_remedy_after_one_opening(settings, model, log, monkeypatch):
    monkeypatch.setenv("FAKE_FAULT", "access")
    error = only(model, settings, timeout=30).error
    assert re.search("2-1 could not be opened.*no permission.*udev rule.*plugdev", error)
    assert log() == {"refused 2-1": 25}  # One opening tries that often.


@pytest.mark.parametrize(("fault", "remedy"), [("access", "udev"), ("busy", "other process")])
def test_a_timeout_during_those_tries_names_the_cause(settings, model, monkeypatch, fault, remedy):
    monkeypatch.setenv("FAKE_FAULT", fault)
    monkeypatch.setenv("FAKE_SECOND", "1")
    error = only(model, settings, timeout=4).error
    assert (remedy in error, "power" in error) == (True, False)


def test_opening_is_apart_from_loading_and_from_the_time_of_a_comparison(
    settings, model, tmp_path, monkeypatch
):
    monkeypatch.setenv("FAKE_SECOND", "1")

    # One process cannot decide, so a second starts if there is time. Here time passes only in opening.
    def now():
        return 2.0 * len((tmp_path / "log").read_text().splitlines())

    (tmp_path / "log").touch()
    pycoral = coral.board_python(tmp_path / "board", pycoral=True)

    def stop(name):
        if name.endswith("process 2"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr("time.monotonic", now)
        edgetpu_bench.compare(model, model, settings, python=pycoral, max_seconds=1, progress=stop)
    result = edgetpu_bench.run(model, settings, python=pycoral)
    (found,) = json.loads(edgetpu_bench.as_json(result))["models"]
    assert found["setup"]["runtime"] == "pycoral"
    assert found["load_ms"]["value"] < 1999 < found["open_ms"]["value"]
    assert "Opening the device" in edgetpu_bench.as_text(result)


def test_a_hang_while_closing_keeps_the_samples(settings, model, monkeypatch):
    monkeypatch.setenv("FAKE_FAULT", "close")
    found = only(model, settings, timeout=5)
    assert (found.error, len(found.trials)) == (None, 1)
    assert ["hung while closing" in each for each in found.warnings] == [True]


def test_a_bad_cable_is_an_abort(settings, model, monkeypatch):
    monkeypatch.setenv("FAKE_FAULT", "cable")
    error = only(model, settings, warmup=30).error
    assert re.search(r"aborted \(SIGABRT\) while running inferences.*cable.*Abort", error)
