"""Reads the board's state from /sys and /proc, and finds conditions that distort measurements."""

import contextlib
import dataclasses
import os
import pathlib
import platform
import re
from collections.abc import Iterator
from typing import Literal

from feedline import core, measure
from feedline.edgetpu_bench._settings import Path

_USB_IDS = {("1a6e", "089a"), ("18d1", "9302")}  # Before and after it has its firmware.
_PCI_IDS = ("0x1ac1", "0x089a")
_USB_3_MBITS = 5000
_HOT_CPU = 80
_DEFAULT_TRIP_POINT = 85

# Maps words in the device tree's model to the machine name in Coral's reference files.
_MACHINES = {
    "mx8mq": "aarch64",
    "mt8167": "mt8167",
    "raspberry pi 3 model b plus": "rp3b+",
    "raspberry pi 3 model b": "rp3b",
    "raspberry pi 4 model b": "rp4b",
    "raspberry pi 5": "rp5",
}

PERMISSION_REMEDIES = {
    "usb": (
        "Install libedgetpu's udev rule, run `sudo usermod -aG plugdev $USER`, log in again and "
        "replug it."
    ),
    "pci": 'Add the udev rule SUBSYSTEM=="apex", MODE="0660", GROUP="apex", and join the group apex.',
}


@dataclasses.dataclass(frozen=True)
class Check:
    """One finding of `doctor`.

    Attributes:
        name: What was checked, such as `"runtime"`, `"library"` or `"permissions"`.
        status: `"ok"`, `"warning"` or `"failed"`.
        found: What was found, in words.
        remedy: What to do about it. It is empty if the status is `"ok"`.
    """

    name: str
    status: Literal["ok", "warning", "failed"]
    found: str
    remedy: str = ""


@dataclasses.dataclass(frozen=True)
class Accelerator:
    """An Edge TPU that the operating system has detected.

    Attributes:
        bus: `"usb"` or `"pci"`.
        node: Its file in `/dev`, or `None` for a PCI device with no driver.
        accessible: Whether the current user may open that file.
        usb_mbits: The speed of its USB link, in Mbit/s.
        started: False for a USB device that has not been used since it was plugged in. Its link may
            be slower until then.
        celsius: Its temperature. USB devices do not report one.
        throttles_at: The temperature at which it starts to lower its clock.
    """

    bus: str
    node: str | None
    accessible: bool
    usb_mbits: float | None = None
    started: bool = True
    celsius: float | None = None
    throttles_at: float | None = None

    @property
    def on_slow_usb(self) -> bool:
        """Whether it is on a USB link that is slower than USB 3."""
        return self.usb_mbits is not None and self.usb_mbits < _USB_3_MBITS

    @property
    def hot(self) -> bool:
        """Whether it has reached the temperature at which it lowers its clock."""
        return self.celsius is not None and self.celsius >= (
            self.throttles_at or _DEFAULT_TRIP_POINT
        )


@dataclasses.dataclass(frozen=True)
class Machine:
    """A machine's hardware, and its state at one moment.

    Attributes:
        name: Its name in the names of baseline files, such as `"x86_64"` or `"rp4b"`.
        board: The board's model, from the device tree.
        processor: The processor's model.
        cores: The number of logical processors.
        emulated: Whether the processor is emulated, in which case its times say nothing about a
            board.
        governor: The CPU frequency governor.
        celsius: The temperature of the hottest thermal zone.
        load: The one-minute load average.
        accelerators: Its Edge TPUs.
    """

    name: str
    board: str | None
    processor: str
    cores: int
    emulated: bool
    governor: str | None
    celsius: float | None
    load: float | None
    accelerators: tuple[Accelerator, ...]

    def hardware(self) -> str:
        """Returns a description of the hardware, which is the same for machines of the same kind."""
        parts = [self.name, self.board, self.processor, f"{self.cores} cores"]
        return ", ".join(dict.fromkeys(filter(None, parts)))

    def warnings(self, *, tpu: bool) -> list[str]:
        """Returns conditions that distort measurements. Those of Edge TPUs are included if `tpu` is true."""
        found = [*_of_processor(self), *(_of_speed(self) if tpu else ())]
        return [f"{each.found} {each.remedy}" for each in found if each.remedy]


def checks(machine: Machine) -> Iterator[Check]:
    """Yields doctor's checks of the machine."""
    if not machine.accelerators:
        remedy = "Plug one in, or pass it through to this container or virtual machine."
        yield Check("hardware", "warning", "The system sees no Edge TPU on USB or PCI.", remedy)
    for each in machine.accelerators:
        if each.node is None:
            found = "A PCI Edge TPU has no /dev/apex device."
            remedy = (
                "Build the driver from the source at github.com/google/gasket-driver, and restart. "
                "Coral's package gasket-dkms builds only on kernels before 6.5."
            )
            yield Check("driver", "failed", found, remedy)
        elif each.accessible:
            yield Check("permissions", "ok", f"This user may open {each.node}.")
        else:
            found = f"This user may not open {each.node}."
            yield Check("permissions", "failed", found, PERMISSION_REMEDIES[each.bus])
    yield from (*_of_speed(machine), *_of_processor(machine))


def _of_speed(machine: Machine) -> Iterator[Check]:
    for each in machine.accelerators:
        if each.usb_mbits is not None:
            found = f"{each.node} is at {each.usb_mbits:.0f} Mbit/s."
            slow = " That is USB 2, which is several times slower."
            slow += "" if each.started else " It may be faster once it has been used."
            remedy = "Use a USB 3 port and cable, with no hub between."
            yield _warning_if(each.on_slow_usb, "usb speed", found, slow, remedy)
        if each.celsius is not None:
            found = f"{each.node} is at {each.celsius:.0f} C."
            yield _warning_if(
                each.hot, "temperature", found, " It is throttling.", "Improve its cooling."
            )


def _of_processor(machine: Machine) -> Iterator[Check]:
    if machine.emulated:
        found = "The processor is emulated. These times say nothing about a real board."
        yield Check("processor", "warning", found, "Measure on the board itself.")
    yield _warning_if(
        machine.governor not in (None, "performance"),
        "governor",
        f"The CPU governor is {machine.governor or 'not set by this system'}.",
        " The clock speed can vary, which makes timings noisy.",
        "Run: sudo cpupower frequency-set --governor performance",
    )
    if (machine.celsius or 0) >= _HOT_CPU:
        found = f"The processor is at {machine.celsius:.0f} C, and may be throttling."
        yield Check("processor", "warning", found, "Improve its cooling.")
    if (machine.load or 0) > machine.cores:
        found = f"The load is {machine.load:.1f} on {machine.cores} cores."
        yield Check("load", "warning", found, "Stop other programs while you measure.")


def _warning_if(bad: bool, name: str, found: str, meaning: str, remedy: str) -> Check:
    return Check(name, "warning", found + meaning, remedy) if bad else Check(name, "ok", found)


def read_machine(system_root: Path = "/") -> Machine:
    """Returns the machine as it is now."""
    root = pathlib.Path(system_root)
    trees = ("proc/device-tree", "sys/firmware/devicetree/base")
    board = next(filter(None, (_text(root / tree / "model") for tree in trees)), None)
    governors = {
        *map(_text, root.glob("sys/devices/system/cpu/cpu[0-9]*/cpufreq/scaling_governor"))
    }
    zones = [_number(path, 1000) for path in root.glob("sys/class/thermal/thermal_zone*/temp")]
    emulated = measure.is_emulated()
    return Machine(
        name=f"emulated_{platform.machine()}" if emulated else _name(board),
        board=None if emulated else board,
        processor=platform.machine() if emulated else measure.processor_name(),
        cores=os.cpu_count() or core.usable_cpus(),
        emulated=emulated,
        governor=" and ".join(sorted(filter(None, governors))) or None,
        celsius=max(filter(None, zones), default=None),
        load=_number(root / "proc/loadavg"),
        accelerators=(*_pci_devices(root), *_usb_devices(root)),
    )


def _name(board: str | None) -> str:
    for words, name in _MACHINES.items():
        if words in (board or "").lower():
            return name
    # In Coral's reference files "aarch64" means the Dev Board, whose times do not apply to other boards.
    return "other_aarch64" if platform.machine() == "aarch64" else platform.machine()


def _usb_devices(root: pathlib.Path) -> Iterator[Accelerator]:
    for folder in sorted(root.glob("sys/bus/usb/devices/*")):
        ids = (_text(folder / "idVendor"), _text(folder / "idProduct"))
        if ids in _USB_IDS:
            bus, number = (_number(folder / name) or 0 for name in ("busnum", "devnum"))
            node, speed = f"/dev/bus/usb/{bus:03.0f}/{number:03.0f}", _number(folder / "speed")
            yield Accelerator("usb", node, _usable(root, node), speed, started=ids[0] == "18d1")


def _pci_devices(root: pathlib.Path) -> Iterator[Accelerator]:
    for folder in (driven := sorted(root.glob("sys/class/apex/apex_*"))):
        node = f"/dev/{folder.name}"
        heat, limit = (_number(folder / name, 1000) for name in ("temp", "trip_point0_temp"))
        yield Accelerator("pci", node, _usable(root, node), celsius=heat, throttles_at=limit)
    ids = [(_text(f / "vendor"), _text(f / "device")) for f in root.glob("sys/bus/pci/devices/*")]
    yield from [Accelerator("pci", None, False)] * (ids.count(_PCI_IDS) - len(driven))


def _usable(root: pathlib.Path, node: str) -> bool:
    return os.access(root / node[1:], os.R_OK | os.W_OK)


def _text(path: pathlib.Path) -> str | None:
    with contextlib.suppress(OSError):
        return path.read_text(errors="replace").strip("\0\n ")
    return None


def _number(path: pathlib.Path, unit: int = 1) -> float | None:
    found = re.match(r"-?[0-9]+(\.[0-9]+)?", _text(path) or "")
    return float(found[0]) / unit if found else None
