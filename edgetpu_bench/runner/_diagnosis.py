"""Says in words why a worker failed, and what to do."""

import re
import signal
import sys

from feedline.edgetpu_bench._settings import Settings
from feedline.edgetpu_bench.model._model import EDGETPU_OP
from feedline.edgetpu_bench.runner import _pairing, _system, _worker
from feedline.edgetpu_bench.runner._process import Outcome

_DOING = {
    "start": "starting",
    "import": "importing the runtime",
    "library": "loading libedgetpu",
    "device": "looking for the device",
    "open": "opening the Edge TPU",
    "delegate": "loading the delegate",
    "load": "loading the model",
    "first": "running the first inference",
    "steady": "running inferences",
}

# What libedgetpu logs when it may not open a device, or another process holds it.
_DENIED = re.compile(r"USB error -3 |Permission denied|Operation not permitted")
_BUSY = re.compile(r"USB error -6 |resource busy")


def diagnose(outcome: Outcome, settings: Settings, *, tpu: bool) -> str:
    """Returns the cause and the remedy."""
    doing, python = _DOING[outcome.stage], settings.python or sys.executable
    if outcome.stage == "open" and (cause := _refusal(outcome)):
        return cause
    if outcome.error is not None:
        return _raised(" ".join(outcome.error.split()), outcome, settings, doing)
    if outcome.hung:
        remedy = "If it is only slow, raise --timeout."
        if tpu and outcome.stage not in ("start", "import"):
            remedy = f"Plug the device in again, and check its power. {remedy}"
        return (
            f"The worker hung while {doing}, and timed out after {settings.timeout:g} s. {remedy}"
        )
    if outcome.stage == "start":
        problem = f"{python} did not start the worker (status {outcome.status})."
        return f"{problem} It must be Python 3.7 or later.{_last_output(outcome)}"
    # A shell between this process and the worker reports a signal as a status above 128.
    number = -outcome.status if outcome.status < 0 else outcome.status - 128
    problem = f"The worker exited with status {outcome.status} while {doing}."
    if number in signal.valid_signals():
        problem = _killed(number, doing, outcome)
    return problem + _last_output(outcome)


def devices_found(outcome: Outcome) -> str:
    """Lists the Edge TPUs that a worker has found."""
    return ", ".join(f"{each['type']} {each['path']}" for each in outcome.facts.get("devices", []))


def _refusal(outcome: Outcome) -> str | None:
    """Explains a failed open from libedgetpu's log, which has the cause even if its retries timed out."""
    device = outcome.facts["device"]
    last = re.findall(r".*(?:USB error|Failed to open device|Failed to create).*", outcome.log)[-1:]
    start = f"The Edge TPU at {device['path']} could not be opened"
    if any(map(_DENIED.search, last)):
        remedy = _system.PERMISSION_REMEDIES[device["type"]]
        return f"{start}: this user has no permission. {remedy}"
    if any(map(_BUSY.search, last)):
        return f"{start}: it is busy. Stop the other process that holds it."
    if outcome.error and "Failed to load delegate" in outcome.error:
        said = "".join(f" ({line.partition('] ')[2]:.300})" for line in last)
        return f"{start}{said}. Plug it in again, and run `feedline edgetpu doctor`."
    return None


def _mismatch(outcome: Outcome) -> str:
    fit, found = _pairing.judge(outcome.facts["versions"])
    likely = "The likely cause is that libedgetpu and the runtime do not match."
    return f"{found if fit == 'mismatch' else likely} {_pairing.REMEDY}"


def _killed(number: int, doing: str, outcome: Outcome) -> str:
    tpu = "device" in outcome.facts
    name = signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
    what = f"crashed ({name}, {signal.strsignal(number)})"
    remedy = "The model may be damaged, or the runtime at fault. Try another --runtime."
    if number == signal.SIGKILL:
        what = "was killed (SIGKILL)"
        remedy = "Most likely it ran out of memory. Use a smaller model or input."
    elif number == signal.SIGILL:
        remedy = "The runtime needs instructions that this processor lacks. Try another --runtime."
    elif tpu and number == signal.SIGABRT and outcome.stage != "load":  # Loading sends nothing.
        remedy = (
            "libedgetpu aborts on a USB fault. Check the cable and the power, and try --clock low."
        )
    elif tpu:
        remedy = _mismatch(outcome)
    return (
        f"The worker {'aborted (SIGABRT)' if name == 'SIGABRT' else what} while {doing}. {remedy}"
    )


def _raised(message: str, outcome: Outcome, settings: Settings, doing: str) -> str:
    if outcome.stage == "import":
        remedy = "Install one with `pip install ai-edge-litert`, or point --python at a Python that has one."
        if settings.runtime == "pycoral":
            remedy = (
                "pycoral comes from Coral's own index, for Python 3.6 to 3.9. "
                "PyPI's is an unrelated package."
            )
        python = settings.python or sys.executable
        return f"{python} has no runtime that can be imported ({message}). {remedy}"
    if outcome.stage == "library":
        package = "libusb-1.0-0" if "libusb" in message else "libedgetpu1-std"
        return (
            f"A compiled model needs an Edge TPU, and libedgetpu cannot be loaded ({message}). Install "
            f"{package}, or name the library with --library. "
            "For the CPU, use the model from before it was compiled."
        )
    if outcome.stage == "delegate":
        found = f"The delegate {settings.delegate} cannot be loaded ({message})."
        return f"{found} Check --delegate and its options.{_last_output(outcome)}"
    if message == _worker.NO_NODE:
        return (
            f"The delegate {settings.delegate} took no node of {outcome.model}, so all of it would run "
            "on the CPU. Convert the model to the ops and types that the delegate supports."
        )
    if outcome.stage == "device":
        if found := devices_found(outcome):
            return f"There is no Edge TPU {message}. These were found: {found}. Choose one with --device."
        return "No Edge TPU was found. Plug one in, with a cable that carries data."
    return f"The runtime failed while {doing}: {_explained(message, outcome)}"


def _explained(message: str, outcome: Outcome) -> str:
    if "_ARRAY_API" in outcome.log:
        return "it was built for NumPy 1. Run `pip install 'numpy<2'` in its Python."
    if "Package requires runtime version" in message:
        return f"{message} The model is newer than libedgetpu. Upgrade libedgetpu."
    found = re.search(r"unresolved custom op: (\S+?)\.(\s|$|Node|See)", message)
    if found and found[1] != EDGETPU_OP:
        return (
            f"the model uses the custom op {found[1]}, which this runtime does not have. Export the "
            "model without it, or point --python at a runtime that was built with it."
        )
    if "device" in outcome.facts:
        if re.search("unresolved custom op|Unsupported data type in custom op", message):
            return f"{message} {_mismatch(outcome)}"
        if "EdgeTpuDelegateForCustomOp" in message:
            return f"{message} Run `feedline edgetpu doctor` with this model, and check the cable."
    if "Select TensorFlow op" in message or "Flex" in message:
        remedy = "Export it with built-in ops only, or try --runtime tensorflow."
        return f"the model uses TensorFlow's own ops. {remedy}"
    if "Didn't find op for builtin opcode" in message:
        remedy = "Upgrade the runtime, or export with an older converter."
        return f"{message} The model is newer than the runtime. {remedy}"
    remedy = "give them with --input or --input_shape"
    return f"{message} If the model needs particular values or sizes, {remedy}."


def _last_output(outcome: Outcome) -> str:
    lines = re.findall(r"(?m)^(?!INFO:|I ).*\S", outcome.log)
    return f" Its last output was: {lines[-1].strip():.300}" if lines else ""
