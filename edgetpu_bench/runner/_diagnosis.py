"""Says in words why a worker failed, and what to do."""

import re
import signal
import sys

from feedline.edgetpu_bench._settings import Settings
from feedline.edgetpu_bench.runner._process import Outcome

PAIRING_REMEDY = (
    "libedgetpu works only with the runtime version that it was built for: Google's with "
    "tflite-runtime up to 2.11. Point --python at the board's own Python, which has such a pair, or "
    "install a libedgetpu that was built for this runtime."
)

_DOING = {
    "start": "starting",
    "import": "importing the runtime",
    "library": "loading libedgetpu",
    "device": "looking for the device",
    "open": "opening the Edge TPU",
    "load": "loading the model",
    "first": "running the first inference",
    "steady": "running inferences",
}


def diagnose(outcome: Outcome, settings: Settings, *, tpu: bool) -> str:
    """Returns the cause and the remedy."""
    doing, python = _DOING[outcome.stage], settings.python or sys.executable
    if outcome.error:
        return _raised(outcome, settings, doing)
    if outcome.hung:
        cause = (
            "Plug the device in again, and check its power. "
            if tpu and outcome.stage not in ("start", "import")
            else ""
        )
        return (
            f"The worker hung while {doing}, and timed out after {settings.timeout:g} s. {cause}"
            "If it is only slow, raise --timeout."
        )
    if outcome.stage == "start":
        return (
            f"{python} did not start the worker (status {outcome.status}). "
            f"It must be Python 3.7 or later.{_last_words(outcome)}"
        )
    # A shell between this process and the worker reports a signal as a status above 128.
    number = -outcome.status if outcome.status < 0 else outcome.status - 128
    if number not in signal.valid_signals():
        return (
            f"The worker exited with status {outcome.status} while {doing}.{_last_words(outcome)}"
        )
    return f"{_killed(number, doing, tpu=tpu)}{_last_words(outcome)}"


def _killed(number: int, doing: str, *, tpu: bool) -> str:
    if number == signal.SIGKILL:
        return (
            f"The worker was killed (SIGKILL) while {doing}, most likely for want of memory. "
            "Use a smaller model or input."
        )
    if number == signal.SIGILL:
        return (
            f"The worker crashed (SIGILL) while {doing}: "
            "the runtime needs instructions that this processor lacks. Try another --runtime."
        )
    remedy = "The model may be damaged, or the runtime at fault. Try another --runtime."
    if number == signal.SIGABRT:
        if tpu:
            remedy = "libedgetpu aborts on a USB fault. Check the cable and the power, and try --clock low."
        return f"The worker aborted (SIGABRT) while {doing}. {remedy}"
    name = signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
    return (
        f"The worker crashed ({name}, {signal.strsignal(number)}) while {doing}. "
        f"{PAIRING_REMEDY if tpu else remedy}"
    )


def _raised(outcome: Outcome, settings: Settings, doing: str) -> str:
    assert outcome.error
    message = " ".join(outcome.error["message"].split())
    if outcome.stage == "import":
        remedy = "Install one with `pip install ai-edge-litert`, or point --python at a Python that has one."
        if settings.runtime == "pycoral":
            remedy = (
                "pycoral comes from Coral's own index, for Python 3.6 to 3.9. "
                "PyPI's is an unrelated package."
            )
        return (
            f"{settings.python or sys.executable} has no runtime that can be imported "
            f"({message}). {remedy}"
        )
    if outcome.stage == "library":
        package = "libusb-1.0-0" if "libusb" in message else "libedgetpu1-std"
        return (
            f"A compiled model needs an Edge TPU, and libedgetpu cannot be loaded ({message}). Install "
            f"{package}, or name the library with --library. "
            "For the CPU, use the model as it was before compiling."
        )
    if outcome.stage == "device":
        found = ", ".join(
            f"{each['type']} {each['path']}" for each in outcome.facts.get("devices", [])
        )
        if found:
            return f"There is no Edge TPU {message}. These were found: {found}. Choose one with --device."
        return "No Edge TPU was found. Plug one in, with a cable that carries data."
    if "Failed to load delegate" in message:
        return (
            "The Edge TPU could not be opened. Another process may hold it, or this user may not "
            "open it. Stop that process, or mend the permissions as `feedline edgetpu doctor` "
            f"says.{_last_words(outcome)}"
        )
    return f"The runtime failed while {doing}: {_explained(message)}"


def _explained(message: str) -> str:
    if found := re.search(r"unresolved custom op: (\S+?)\.(\s|$|Node|See)", message):
        op = found[1]
        if op == "edgetpu-custom-op":
            return f"the delegate did not take the model's edgetpu-custom-op. {PAIRING_REMEDY}"
        return (
            f"the model uses the custom op {op}, which this runtime does not have. Export the model "
            "without it, or point --python at a runtime that was built with it."
        )
    if "Unsupported data type in custom op handler" in message:
        return f"{message} The runtime is too old for this libedgetpu. {PAIRING_REMEDY}"
    if "Select TensorFlow op" in message or "Flex" in message:
        return (
            "the model uses TensorFlow's own ops. "
            "Export it with built-in ops only, or try --runtime tensorflow."
        )
    if "Didn't find op for builtin opcode" in message:
        return (
            f"{message} The model is newer than the runtime. "
            "Upgrade that, or export with an older converter."
        )
    return (
        f"{message} If the model needs particular values or sizes, give them with --input or "
        "--input_shape."
    )


def _last_words(outcome: Outcome) -> str:
    lines = [
        line.strip()
        for line in outcome.log.splitlines()
        if line.strip() and not line.startswith("INFO:")
    ]
    return f" Its last words: {lines[-1]:.300}" if lines else ""
