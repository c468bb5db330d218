"""Makes record files, and damages them."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from feedline import records


def write_records(path: Path, payloads: Iterable[bytes]) -> Path:
    """Writes a TFRecord file, compressed if its suffix says so."""
    with records.Writer(path) as writer:
        for payload in payloads:
            writer.write(payload)
    return path


def write_examples(path: Path, examples: Iterable[Mapping[str, Any]]) -> Path:
    """Writes a TFRecord file of tf.Examples."""
    return write_records(path, map(records.encode_example, examples))


def flip_byte(path: Path | str, offset: int) -> None:
    """Inverts one byte of a file, in place."""
    with open(path, "r+b") as file:
        file.seek(offset)
        (byte,) = file.read(1)
        file.seek(offset)
        file.write(bytes([byte ^ 0xFF]))
