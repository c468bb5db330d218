"""Checks everything that an Edge TPU needs, and says how to fix what is wrong."""

import re
from collections.abc import Iterator
from typing import Any

from feedline import core
from feedline.edgetpu_bench import _run
from feedline.edgetpu_bench._settings import Path, Settings, one_device
from feedline.edgetpu_bench.model._model import ModelInfo, inspect
from feedline.edgetpu_bench.runner import _bundle, _diagnosis, _pairing, _process, _system
from feedline.edgetpu_bench.runner._system import Check


def doctor(
    model: Path | None = None, settings: Settings | None = None, **overrides: Any
) -> list[Check]:
    """Checks the runtime, libedgetpu, the devices and the state of the machine.

    Args:
        model: A model compiled for the Edge TPU. If given, it is run briefly, to test that
            libedgetpu and the runtime work together. Without it, only their versions are compared.
        settings: Which interpreter, runtime, library and device to check.
        **overrides: Fields of `Settings`, which override those of `settings`.

    Returns:
        One `Check` for each finding. A problem is reported as a check, and is not raised.
    """
    settings = _bundle.for_edgetpu(Settings.of(settings, overrides))
    checks = [*_of_bundle(), *_of_software(settings, model)]
    # A USB device reports its real link speed only after it has been opened, so this comes last.
    return [*checks, *_system.checks(_system.read_machine(settings.system_root))]


def _of_bundle() -> Iterator[Check]:
    if not (folder := _bundle.root()):
        return
    if changed := _bundle.changed_files(folder):
        listed = ", ".join(changed[:5])
        found = f"{len(changed)} of the bundle's files are missing or changed: {listed}"
        yield Check("manifest", "failed", found, "Copy and unpack the tarball again.")
    else:
        yield Check("manifest", "ok", "Every file of the bundle matches its recorded hash.")


def _of_software(settings: Settings, model: Path | None) -> Iterator[Check]:
    try:
        info = None if model is None else inspect(model)
    except core.FeedlineError as unusable:
        info = None
        yield Check("model", "failed", "The model cannot be read.", str(unusable))
    job = {"tpu": True, "device": one_device(settings.device), "periods": 0}
    outcome = _process.work(settings, job)
    facts = outcome.facts
    versions = facts.get("versions", {})

    if "runtime" in facts:
        packages = sorted(versions.keys() - {"libedgetpu", "libedgetpu_sha256"})
        listed = ", ".join(f"{name} {versions[name]}" for name in packages if versions[name])
        yield Check("runtime", "ok", f"{facts['runtime']} on Python {facts['python']} ({listed})")
    if "devices" in facts:
        found = f"{versions['libedgetpu']}, sha256 {versions['libedgetpu_sha256']}"
        yield Check("library", "ok", found)
    if outcome.done:
        yield Check("devices", "ok", _diagnosis.devices_found(outcome))
        yield _of_pairing(versions, info if info and info.segments else None, settings)
        return
    name = "devices" if "devices" in facts else "library" if "runtime" in facts else "runtime"
    diagnosis = _diagnosis.diagnose(outcome, settings, tpu=True)
    found, *remedy = re.split(r"(?<=\.) (?=[A-Z`]|libedgetpu|pycoral)", diagnosis, maxsplit=1)
    yield Check(name, "failed", found, "".join(remedy) or "Try another --runtime or --python.")


def _of_pairing(versions: dict[str, Any], model: ModelInfo | None, settings: Settings) -> Check:
    fit, found = _pairing.judge(versions)
    if fit == "mismatch":  # Such a pair may run a model now, and crash the next time.
        return Check("pairing", "failed", found, _pairing.REMEDY)
    if model:
        needed = max(segment.min_runtime_version for segment in model.segments)
        if (offered := _pairing.runtime_version(versions["libedgetpu"]) or needed) < needed:
            found = f"The model needs RuntimeVersion({needed}), but libedgetpu has {offered}."
            return Check("pairing", "failed", found, "Upgrade libedgetpu.")
        if error := _run.run(model.path, settings, processes=1, seconds=0.01).models[0].error:
            return Check("pairing", "failed", "The model did not run.", error)
        if fit != "unreliable":
            return Check("pairing", "ok", "The model ran on the Edge TPU.")
        found += " The model ran, but that proves little: a mismatch crashes only some processes."
    elif fit == "match":
        return Check("pairing", "ok", found)
    else:
        found += " To test them together, give doctor a compiled model."
    return Check("pairing", "warning", found, _pairing.REMEDY)
