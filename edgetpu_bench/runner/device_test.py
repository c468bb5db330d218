"""The real loading path, against a stand-in for libedgetpu and a made-up sysfs tree."""

import dataclasses
import json
import re

import pytest

from feedline import edgetpu_bench
from feedline.edgetpu_bench.runner import _pairing, _system
from feedline.tools.testing import command, coral

USB = {
    f"sys/bus/usb/devices/2-1/{name}": value
    for name, value in {
        "idVendor": "18d1",
        "idProduct": "9302",
        "speed": 480,
        "busnum": 2,
        "devnum": 5,
    }.items()
}
APEX = {
    "sys/class/apex/apex_0/temp": 50000,
    "sys/class/apex/apex_0/trip_point0_temp": 84800,
    "dev/apex_0": "",
}
GOVERNOR = {"sys/devices/system/cpu/cpu0/cpufreq/scaling_governor": "ondemand"}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return coral.fake_library(tmp_path_factory.mktemp("library"))


@pytest.fixture
def settings(library, tmp_path, monkeypatch):
    monkeypatch.setenv("FAKE_LOG", str(tmp_path / "log"))
    return edgetpu_bench.Settings(
        library=library, processes=1, seconds=0.01, warmup=0, system_root=tmp_path
    )


@pytest.fixture
def model(tmp_path):
    return coral.compiled_model(tmp_path / "plain name.tflite")


def test_the_graph_decides_and_the_options_reach_the_library(
    settings, model, tmp_path, monkeypatch
):
    monkeypatch.setenv("FAKE_DEVICES", "up")
    mixed = coral.compiled_model(tmp_path / "mixed.tflite", cpu_op=True, streamed=300_000)
    plain = coral.cast_model(tmp_path / "cpu_edgetpu.tflite")
    found = edgetpu_bench.run([model, mixed, plain], settings, device="pci", clock="low").models
    assert [each.placement for each in found] == ["edgetpu", "edgetpu+cpu", "cpu"]
    assert [each.setup.get("device") for each in found] == ["pci", "pci", None]
    assert min(found[0].trials[0].samples_ms) >= 0.5
    assert "RuntimeVersion(14)" in found[0].setup["libedgetpu"]
    assert "0.3 MB of its parameters" in found[1].warnings[0]
    assert (tmp_path / "log").read_text() == "opened apex_0 at 62 MHz\n" * 2


@pytest.mark.parametrize(
    ("environment", "options", "message"),
    [
        ({"FAKE_FAULT": "access", "FAKE_DEVICES": "p"}, {}, "apex_0.*no permission.*group apex"),
        ({"FAKE_FAULT": "segfault"}, {}, "SIGSEGV.*while loading the model.*2.9.1 or older"),
        ({"FAKE_FAULT": "unresolved"}, {}, "unresolved custom op.*do not match(?!.*--input)"),
        ({"FAKE_FAULT": "hang"}, {"timeout": 4}, "hung while running the first inference"),
        ({"FAKE_DEVICES": ""}, {}, "No Edge TPU was found"),
        ({}, {"device": "usb:1"}, "no Edge TPU usb:1. These were found: usb /sys"),
        ({}, {"library": "/no/libedgetpu.so.1"}, "Install libedgetpu1-std"),
        ({}, {"device": "cpu"}, "cannot run on the CPU"),
    ],
)
def test_a_failure_is_diagnosed_and_the_next_model_runs(
    settings, model, tmp_path, monkeypatch, environment, options, message
):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    failed, good = edgetpu_bench.run(
        [model, coral.cast_model(tmp_path / "m.tflite")], settings, **options
    ).models
    assert not failed.trials
    assert re.search(message, failed.error), failed.error
    assert good.trials


def test_models_in_turn(settings, model, tmp_path, monkeypatch):
    monkeypatch.setenv("FAKE_MICROS", "2000")
    *_, turn = edgetpu_bench.run(
        [model, coral.compiled_model(tmp_path / "b.tflite")], settings, in_turn=True
    ).models
    assert turn.name == "plain name.tflite,b.tflite"
    assert min(turn.trials[0].samples_ms) >= 40
    assert turn.switch_cost_ms > 0


def test_two_compiled_models_are_compared_without_the_cost_of_switching(
    settings, model, monkeypatch
):
    monkeypatch.setenv("FAKE_MICROS", "20000")
    measured = edgetpu_bench.compare(model, model, settings, max_seconds=0).measured
    assert min(measured.models[1].trials[0].samples_ms) < 200


def test_a_cpu_time_never_passes_for_an_edge_tpus(settings, model, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    plain = coral.cast_model(tmp_path / "cpu" / model.name)
    stored = edgetpu_bench.compare(
        *(edgetpu_bench.run(each, settings, processes=3) for each in (model, plain))
    )
    for found in (
        stored,
        edgetpu_bench.compare(model, plain, settings, processes=3, max_seconds=0),
    ):
        assert (found.verdict, "not compiled" in found.models[0].reason) == ("inconclusive", True)
    command(
        "edgetpu",
        "compare",
        plain,
        model,
        "--library",
        settings.library,
        "--junit",
        tmp_path / "j.xml",
        status=3,
        FAKE_FAULT="cable",
    )
    assert "SIGABRT" in (tmp_path / "j.xml").read_text()


def test_several_devices_at_once(settings, model, tmp_path, monkeypatch):
    monkeypatch.setenv("FAKE_DEVICES", "uup")
    _, together = edgetpu_bench.run(model, settings, device="all").models
    assert (together.name, len(together.trials), together.speedup > 0) == (
        "plain name.tflite on 3 devices",
        3,
        True,
    )
    at_once = (tmp_path / "log").read_text().splitlines()[-3:]
    assert {line.split()[1] for line in at_once} == {"apex_0", "2-1", "2-2"}
    assert len(edgetpu_bench.run(model, settings, device="usb,:1").models) == 1
    alone, failed = edgetpu_bench.run(model, settings, device="usb,pci:1").models
    assert (bool(alone.trials), "no Edge TPU pci:1" in failed.error) == (True, True)


@pytest.mark.parametrize(
    ("board", "name"),
    [
        ("Freescale i.MX8MQ Phanbell", "aarch64"),
        ("Raspberry Pi 3 Model B Plus Rev 1.3", "rp3b+"),
        ("Raspberry Pi 3 Model B Rev 1.2", "rp3b"),
        ("Raspberry Pi 4 Model B Rev 1.5\0", "rp4b"),
    ],
)
def test_boards_are_told_apart(tmp_path, board, name):
    assert (
        _system.read_machine(coral.write_tree(tmp_path, {"proc/device-tree/model": board})).name
        == name
    )


def test_what_spoils_a_measurement_is_recorded_and_said(settings, model, tmp_path):
    coral.write_tree(
        tmp_path,
        USB
        | APEX
        | GOVERNOR
        | {"sys/class/apex/apex_0/temp": 91000, "sys/class/thermal/thermal_zone0/temp": 83000},
    )
    result = edgetpu_bench.run(model, settings)
    pci, usb = result.machine.accelerators
    assert (result.machine.governor, result.machine.celsius, pci.celsius, usb.usb_mbits) == (
        "ondemand",
        83,
        91,
        480,
    )
    for words, warning in zip(
        ["governor is ondemand", "83 C", "is throttling", "USB 2"], result.warnings, strict=True
    ):
        assert words in warning


def test_doctor(settings, model, tmp_path, monkeypatch):
    def findings(*arguments, **options):
        checks = edgetpu_bench.doctor(*arguments, settings=settings, **options)
        assert all(bool(each.remedy) == (each.status != "ok") for each in checks)
        return {each.name: each.status for each in checks if each.status != "ok"}

    coral.write_tree(tmp_path, APEX)
    assert findings(model) == {}
    assert findings() == {"pairing": "warning"}
    assert findings(coral.compiled_model(tmp_path / "new.tflite", version=15)) == {
        "pairing": "failed"
    }
    assert findings(library="/no/such") == {"library": "failed"}
    monkeypatch.setenv("FAKE_FAULT", "segfault")
    assert findings(model) == {"pairing": "failed"}
    monkeypatch.setenv("FAKE_FAULT", "busy")
    cards = {
        f"sys/bus/pci/devices/{n}/{name}": value
        for n in "ab"
        for name, value in {"vendor": "0x1ac1", "device": "0x089a"}.items()
    }
    coral.write_tree(tmp_path, USB | GOVERNOR | cards)
    assert findings() == {
        "devices": "failed",
        "driver": "failed",
        "permissions": "failed",
        "usb speed": "warning",
        "governor": "warning",
    }
    done = command(
        "edgetpu", "doctor", "--library", settings.library, "--system_root", tmp_path, status=3
    )
    assert "plugdev" in done.stdout


@pytest.mark.parametrize(
    ("compiler", "number", "runtime", "fit"),
    [
        ("6.3.0 20170516", 14, {"tflite_runtime": "2.5.0.post1", "pycoral": "2.0.0"}, "match"),
        ("6.3.0 20170516", 14, {"tensorflow": "2.9.1"}, "match"),
        ("6.3.0 20170516", 14, {"tflite_runtime": "2.10.0"}, "mismatch"),
        ("6.3.0 20170516", 14, {"ai_edge_litert": "2.4.1"}, "mismatch"),
        ("6.3.0 20170516", 13, {"tflite_runtime": "2.7.0"}, "mismatch"),
        ("5.4.0 20160609", 13, {"tflite_runtime": "2.1.0"}, "unknown"),
        ("11.4.0", 14, {"tflite_runtime": "2.11.0"}, "unreliable"),
        ("11.4.0", 14, {"ai_edge_litert": "1.0.1"}, "unknown"),
        ("11.4.0", 14, {"tflite_runtime": None}, "unknown"),
    ],
)
def test_pairings(compiler, number, runtime, fit):
    library = f"BuildLabel(COMPILER={compiler},DATE=x), RuntimeVersion({number})"
    assert _pairing.judge({"libedgetpu": library, **runtime})[0] == fit


def test_soak_sees_throttling(settings, model, tmp_path, monkeypatch):
    monkeypatch.setenv("FAKE_DEVICES", "p")
    coral.write_tree(tmp_path, APEX | {"sys/class/apex/apex_1/temp": 99000})

    def heat(period):
        coral.write_tree(
            tmp_path, {"sys/class/apex/apex_0/temp": 1000 * period.tpu_celsius + 20000}
        )

    result = edgetpu_bench.soak(model, settings, duration=2, interval=0.5, progress=heat)
    assert [(each.tpu_celsius, each.hot) for each in result.periods] == [
        (50, False),
        (70, False),
        (90, True),
        (110, True),
    ]
    assert (result.throttled, result.error, "reached 90 C" in result.finding) == (True, None, True)
    assert not edgetpu_bench.soak(
        model, dataclasses.replace(settings, system_root=tmp_path / "no"), duration=0.1
    ).throttled


def test_a_soak_that_aborts_keeps_its_periods(settings, model, tmp_path):
    arguments = [
        "--library",
        settings.library,
        "--duration=100",
        "--interval=0.01",
        "--warmup=0",
        "--json=-",
        "--html",
        tmp_path / "s.html",
    ]
    found = json.loads(
        command("edgetpu", "soak", model, *arguments, status=3, FAKE_FAULT="cable").stdout
    )
    assert (len(found["periods"]) > 1, "SIGABRT" in found["error"]) == (True, True)
    assert "<svg" in (tmp_path / "s.html").read_text()
