"""Models, and the files that the gate compares them with."""

import json
from collections.abc import Iterator

from feedline import edgetpu_bench
from feedline.edgetpu_bench.gate import _coral_rule, _reference
from feedline.edgetpu_bench.model import _decoding, _inputs, _model
from feedline.edgetpu_bench.reports import _stored
from feedline.tools.fuzz.targets._target import Target, allow_errors
from feedline.tools.testing import coral


class Model(Target):
    """.tflite files."""

    def seeds(self) -> Iterator[bytes]:
        """Yields a compiled model and plain ones."""
        path = self.folder / "model"
        yield coral.compiled_model(path, cpu_op=True).read_bytes()
        yield coral.cast_model(path, "int8", (1, -1), 0.5).read_bytes()
        yield coral.cast_model(path, "string", ()).read_bytes()
        yield coral.detector(path, [[0] * 3] * 3, 4, "signature").read_bytes()

    def check(self, data: bytes) -> None:
        """Makes the inputs too, unless they are large."""
        with allow_errors():
            model = _model.parse("model", data)
            json.loads(edgetpu_bench.as_json(model))
            if all(
                max(each.shape, default=0) < 30 and len(each.shape) < 4 for each in model.inputs
            ):
                _inputs.arrays_for(model, edgetpu_bench.Settings(), [])


class Labels(Target):
    """Label files."""

    def seeds(self) -> Iterator[bytes]:
        """Yields each form of line."""
        yield b"0  cat\r\n3:dog\n\nbird\n"

    def check(self, data: bytes) -> None:
        """Requires that the names can be written with their ids, and read again."""
        names = _decoding.parse_labels(data.decode(errors="replace"))
        again = _decoding.parse_labels("\n".join(f"{n}:{name}" for n, name in names.items()))
        assert [*again] == [*names]


class Reference(Target):
    """The old benchmark's CSV files, and result files."""

    def seeds(self) -> Iterator[bytes]:
        """Yields some forms of each."""
        yield b"MODEL IMAGE INFERENCE_TIME\r\n|a b.tflite| cat.bmp 2.5\r\n"
        yield b'\xef\xbb\xbfTimes;\nMODELS;Inference time (ms)\n"a.tflite,\'=b.tflite";1.211,5\n'
        trial = edgetpu_bench.Trial(1, 2, (1, 2), (3,), 2, ((1, 2),), 3, 4)
        machine = edgetpu_bench.Machine("x", None, "p", 2, False, None, None, None, ())
        run = edgetpu_bench.Run(
            "2026-01-02T03:04:05",
            machine,
            (edgetpu_bench.ModelResult("m", ("m",), trials=(trial,) * 2),),
        )
        yield json.dumps(json.loads(edgetpu_bench.as_json(run))).encode()

    def check(self, data: bytes) -> None:
        """Requires that comparing a file with itself finds no regression."""
        with allow_errors():
            if data.startswith(b"{"):
                run = _stored.parse_run("r.json", data)
                judged = edgetpu_bench.compare(run, run)
                assert not judged.failed or not all(model.trials for model in run.models)
                edgetpu_bench.as_text(run)
            else:
                reference = _reference.parse_reference("r.csv", data)
                assert _coral_rule.judge(reference, reference).verdict == "unchanged"
