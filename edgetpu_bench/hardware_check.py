"""What only a real Edge TPU can show. It needs a compiled classifier, and the model it was compiled from.

    ./bazelw run //edgetpu_bench:hardware_check -- COMPILED ORIGINAL [PYTHON]
    bin/python -m feedline.edgetpu_bench.hardware_check COMPILED ORIGINAL    # on a board

It needs no test runner, so that it runs from the tarball.
"""

import os
import sys

from feedline import edgetpu_bench


def check(compiled, original, python=None):
    settings = edgetpu_bench.Settings(python=python)
    failed = [each for each in edgetpu_bench.doctor(compiled, settings) if each.status == "failed"]
    assert not failed, failed
    yield "doctor finds nothing wrong"

    (model,) = edgetpu_bench.run(compiled, settings).models
    assert not model.error, model.error
    assert model.placement.startswith("edgetpu"), "The first model must be a compiled one."
    assert model.first_ms.value > model.latency.p50.value, (
        "The first inference should upload the parameters."
    )
    yield f"it runs on the {model.setup['device']} device in {model.latency.p50.value:.2f} ms"

    assert not edgetpu_bench.compare(compiled, compiled, settings).failed
    yield "it is no regression against itself"

    (judgement,) = edgetpu_bench.compare(original, compiled, settings, output_tolerance=0.1).models
    assert judgement.outputs, judgement.reason
    assert max(each.largest for each in judgement.outputs) <= 0.1, judgement.reason
    yield f"its outputs are those of the original, in {judgement.ratio:.2f} times the time"

    low, high = (
        edgetpu_bench.run(compiled, settings, clock=clock).models[0].latency
        for clock in ("low", "high")
    )
    assert low.p50.value > high.p50.value, "The clock has no effect."
    yield "a lower clock is slower"

    soak = edgetpu_bench.soak(compiled, settings, duration=30)
    assert not soak.error, soak.error
    yield soak.finding


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))
    for passed in check(*sys.argv[1:]):
        sys.stdout.write(f"ok: {passed}\n")
