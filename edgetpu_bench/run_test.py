"""Real workers and the real LiteRT, on the CPU."""

import json
import sys

import numpy as np
import pytest
from PIL import Image

from feedline import core, edgetpu_bench
from feedline.tools.testing import command, coral
from feedline.tools.workloads import models

QUICK = edgetpu_bench.Settings(processes=1, seconds=0.01, warmup=0)
FLAGS = ["--processes=2", "--seconds=0.01", "--warmup=0"]


def only(path, **options):
    (model,) = edgetpu_bench.run(path, QUICK, **options).models
    return model


def test_a_run_records_every_part_and_reads_back(tmp_path):
    path = models.convolutions(tmp_path / "m.tflite", 2, 8, 4)
    result = edgetpu_bench.run([path], QUICK, processes=3)
    (model,) = result.models
    assert (model.name, model.placement, model.error, len(model.trials)) == (
        "m.tflite",
        "cpu",
        None,
        3,
    )
    assert model.sha256 == (edgetpu_bench.inspect(path).sha256,)
    assert (model.setup["runtime"], model.setup["inputs"]) == ("ai-edge-litert", "[1, 8, 8, 4]")
    for latency in (model.latency, model.latency_with_copy):
        assert (
            0
            < latency.p50.low
            <= latency.p50.value
            <= latency.p90.value
            <= latency.p99.value
            <= latency.p99.high
        )
        assert latency.per_second == pytest.approx(1000 / latency.mean.value)
    assert min(model.load_ms.value, model.first_ms.value, model.peak_memory_mb) > 0
    edgetpu_bench.write_json(result, tmp_path / "r.json")
    assert edgetpu_bench.load_run(tmp_path / "r.json") == result


@pytest.mark.parametrize(
    "dtype",
    [
        "float32",
        "float16",
        "float64",
        "bfloat16",
        "int8",
        "uint8",
        "int16",
        "int32",
        "int64",
        "bool",
        "complex64",
    ],
)
def test_any_dtype(tmp_path, dtype):
    assert only(coral.cast_model(tmp_path / "m.tflite", dtype)).error is None


def test_strings_scalars_and_several_inputs(tmp_path):
    graph = models.Graph()
    words, index = (
        graph.tensor("string", [2], name="words"),
        graph.tensor("int32", [], name="index"),
    )
    output = graph.op(
        "GATHER", [words, index], graph.tensor("string", []), models.schema.GatherOptionsT()
    )
    path = graph.save(tmp_path / "m.tflite", [words, index], [output])
    assert only(path).error is None
    np.save(tmp_path / "far.npy", 7)
    failed = only(path, inputs=[f"index={tmp_path / 'far.npy'}"])
    assert (failed.fault, "running the first inference" in failed.error) == ("runtime", True)


def test_dynamic_shapes(tmp_path):
    path = coral.cast_model(tmp_path / "m.tflite", shape=(1, -1))
    assert "--input_shape" in only(path).warnings[0]
    assert only(path, input_shapes="x=1,9").setup["inputs"] == "[1, 9]"
    assert "takes the shape [1, -1]" in only(path, input_shapes="2,9").error


def test_inputs_are_seeded_or_come_from_files(tmp_path):
    path = coral.cast_model(tmp_path / "m.tflite", "int8", (1, 4, 4, 3), scale=0.5)
    pixels = np.zeros((4, 4, 3), np.uint8)
    pixels[2, 1, 0] = 200
    Image.fromarray(pixels).save(tmp_path / "in.png")
    np.save(tmp_path / "in.npy", pixels / 10)
    (pixels // 2).tofile(tmp_path / "in.bin")
    for name in ("in.png", "in.npy", "in.bin"):
        assert only(path, inputs=tmp_path / name).top_class == pixels.argmax()
    assert (
        only(path, seed=1).top_class == only(path, seed=1).top_class != only(path, seed=2).top_class
    )
    np.save(tmp_path / "wide.npy", pixels)
    (tmp_path / "text.jpg").write_text("no")
    for name, message in {
        "wide.npy": "200, which does not fit",
        "text.jpg": "not an image",
        "gone.npy": "No such file",
    }.items():
        assert message in only(path, inputs=tmp_path / name).error


def test_a_failure_spoils_no_other_model(tmp_path):
    good = coral.cast_model(tmp_path / "good_edgetpu.tflite")
    (tmp_path / "cut.tflite").write_bytes(good.read_bytes()[:99])
    graph = models.Graph()
    x = graph.tensor("float32", [1])
    custom = graph.save(
        tmp_path / "custom.tflite", [x], [graph.op("Odd", [x], graph.tensor("float32", [1]))]
    )
    done = command(
        "edgetpu",
        "run",
        tmp_path / "cut.tflite",
        custom,
        good,
        *FLAGS,
        "--json=-",
        "--device=usb",
        status=3,
    )
    cut, custom, good = json.loads(done.stdout)["models"]
    assert "is truncated or damaged" in cut["error"]
    assert "custom op Odd" in custom["error"] in done.stderr
    assert (good["placement"], good["latency"]["p50"]["value"] > 0) == ("cpu", True)
    assert "ran on the CPU" in good["warnings"][0]
    command("edgetpu", "run", tmp_path / "cut.tflite", status=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"python": "/no/such/python"}, "Cannot start /no/such/python"),
        ({"python": "/bin/false"}, "did not start the worker"),
        ({"runtime": "pycoral"}, "PyPI's is an unrelated package"),
    ],
)
def test_a_worker_that_cannot_start(tmp_path, options, message):
    assert message in only(coral.cast_model(tmp_path / "m.tflite"), **options).error


def test_a_script_may_stand_for_the_interpreter(tmp_path):
    script = tmp_path / "python"
    script.write_text(
        f"#!/bin/sh\nprintf Welcome\nPYTHONPATH='{':'.join(sys.path)}' '{sys.executable}' \"$@\"\n"
    )
    script.chmod(0o755)
    assert only(coral.cast_model(tmp_path / "m.tflite"), python=script).error is None


@pytest.mark.parametrize(
    "options",
    [
        {"device": "gpu"},
        {"tolerance": 5},
        {"seconds": float("nan")},
        {"processes": 0},
    ],
)
def test_wrong_settings(options):
    with pytest.raises(core.ArgumentError, match=next(iter(options))):
        edgetpu_bench.run("m.tflite", **options)


@pytest.mark.parametrize("options", [{"thread": 2}, {"seconds": "1"}])
def test_an_unknown_setting_or_a_wrong_type_is_a_type_error(options):
    with pytest.raises(core.ArgumentTypeError, match=next(iter(options))):
        edgetpu_bench.run("m.tflite", **options)


def test_the_thread_count_may_be_a_numpy_integer(tmp_path):
    assert (
        only(coral.cast_model(tmp_path / "m.tflite"), threads=np.int64(2)).setup["threads"] == "2"
    )


def test_the_gate_from_the_command_line(tmp_path):
    # One does a thousand times the work of the other, so no noise can change a verdict.
    (tmp_path / "new").mkdir()
    small, large = (
        models.convolutions(tmp_path / "m.tflite", 1, 4, 4),
        models.convolutions(tmp_path / "new/m.tflite", 4),
    )
    flags = [*FLAGS, "--processes=5", "--enable_assertion"]
    found = json.loads(
        command("edgetpu", "compare", small, large, *flags, "--json=-", status=1).stdout
    )
    assert (found["verdict"], found["models"][0]["name"], found["models"][0]["ratio"] > 2) == (
        "regression",
        "m.tflite",
        True,
    )
    assert "Verdict: improvement" in command("edgetpu", "compare", large, small, *flags).stdout
    command(
        "edgetpu", "compare", small, small, *flags, "--processes=1", "--max_seconds=0", status=4
    )
    command(
        "edgetpu",
        "run",
        small,
        *FLAGS,
        "--json",
        tmp_path / "base.json",
        "--csv",
        f"{tmp_path}/old/",
    )
    done = command(
        "edgetpu",
        "run",
        "--reference",
        tmp_path / "base.json",
        "--models_dir",
        large.parent,
        *FLAGS,
        "--json=-",
    )
    assert json.loads(done.stdout)["comparison"]["models"][0]["ratio"] > 2
    (written,) = (tmp_path / "old").iterdir()
    machine = edgetpu_bench.load_run(tmp_path / "base.json").machine.name
    assert written.name.startswith(f"basic_engine_benchmarks_{machine}_20")
    written.rename(written.with_name(f"basic_engine_reference_{machine}.csv"))
    reference = [
        "edgetpu",
        "run",
        "--reference",
        written.parent,
        "--models_dir",
        large.parent,
        *FLAGS,
    ]
    assert "outside 30%" in command(*reference).stdout
    command(*reference, "--enable_assertion", status=1)


def test_a_result_file_lends_its_setup_to_the_model_beside_it(tmp_path):
    for folder in ("old", "new"):
        (tmp_path / folder).mkdir()
        paths = [
            coral.cast_model(tmp_path / folder / name, shape=(1, -1))
            for name in ("a.tflite", "b.tflite")
        ]
        if folder == "old":
            baseline = edgetpu_bench.run(paths, QUICK, input_shapes="1,9", threads=2, in_turn=True)
    edgetpu_bench.write_json(baseline, reference := tmp_path / "new/base.json")
    model = edgetpu_bench.run((), QUICK, reference=reference).models[0]
    assert (model.paths, model.setup["inputs"], model.setup["threads"]) == (
        (str(paths[0]),),
        "[1, 9]",
        "2",
    )
    (judged,) = edgetpu_bench.run(
        paths[0], QUICK, reference=reference, input_shapes="1,2"
    ).comparison.models
    assert (judged.verdict, "another size" in judged.reason) == ("inconclusive", True)


def test_an_image_gives_a_dynamic_input_its_size(tmp_path):
    Image.new("RGB", (7, 5)).save(tmp_path / "in.png")
    for shape, found in {
        (1, -1, -1, 3): "[1, 5, 7, 3]",
        (4, 6, 3): "[4, 6, 3]",
        (1, 4, 6): "[1, 4, 6]",
    }.items():
        assert (
            only(
                coral.cast_model(tmp_path / "m.tflite", shape=shape), inputs=tmp_path / "in.png"
            ).setup["inputs"]
            == found
        )


def test_ctrl_c_keeps_what_was_measured(tmp_path):
    def interrupt(name):
        if name == "b.tflite":
            raise KeyboardInterrupt

    with pytest.raises(edgetpu_bench.Interrupted) as caught:
        edgetpu_bench.run(
            [coral.cast_model(tmp_path / "a.tflite"), "b.tflite"], QUICK, progress=interrupt
        )
    assert [bool(model.trials) for model in caught.value.result.models] == [True]


def test_outputs_are_compared_in_real_values(tmp_path):
    exact, coarse = (
        coral.cast_model(tmp_path / "f.tflite"),
        coral.cast_model(tmp_path / "q.tflite", "int8", scale=0.25),
    )
    graph = models.Graph()
    x = graph.tensor("float32", [1, 4])
    negated = graph.save(
        tmp_path / "n.tflite", [x], [graph.op("NEG", [x], graph.tensor("float32", [1, 4]))]
    )
    (same,) = edgetpu_bench.compare(exact, coarse, QUICK, output_tolerance=0, max_seconds=0).models
    assert (same.outputs[0].largest, same.outputs[0].same_top_class, same.failed) == (
        0,
        True,
        False,
    )
    (other,) = edgetpu_bench.compare(
        exact, negated, QUICK, output_tolerance=0.1, max_seconds=0
    ).models
    assert (other.verdict, other.outputs[0].same_top_class) == ("regression", False)
