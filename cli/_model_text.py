"""A model's description, for a terminal."""

from feedline.cli._text import size_text
from feedline.edgetpu_bench import ModelInfo, Tensor

_PLACES = {
    "cpu": "It is not compiled for the Edge TPU, and runs on the CPU.",
    "edgetpu": "It runs entirely on the Edge TPU.",
    "edgetpu+cpu": "It runs on the Edge TPU, with some ops left on the CPU.",
}


def describe(model: ModelInfo) -> str:
    """Returns the text that `feedline edgetpu inspect` prints for a model."""
    lines = [
        f"{model.path}: {size_text(model.size)}, sha256 {model.sha256}",
        _PLACES[model.placement],
    ]
    lines += [f"Input {_tensor(tensor)}" for tensor in model.inputs]
    lines += [f"Output {_tensor(tensor)}" for tensor in model.outputs]
    lines.append(f"Tensors: {_counts(model.dtypes)}")
    if model.cpu_ops:
        lines.append(f"Ops on the CPU: {_counts(model.cpu_ops)}")
    if model.custom_ops:
        lines.append(f"Custom ops, which the runtime must have: {', '.join(model.custom_ops)}")
    lines += [
        f"edgetpu-custom-op: {segment.cached_bytes:,} bytes cached on the chip, {segment.streamed_bytes:,} "
        f"streamed; needs runtime version {segment.min_runtime_version}; "
        f"caching token {segment.caching_token or 'none'}"
        for segment in model.segments
    ]
    return "\n  ".join(lines)


def _tensor(tensor: Tensor) -> str:
    text = f"{tensor.name}: {tensor.dtype} {list(tensor.signature)}"
    if len(tensor.scales) == 1:
        return f"{text}, scale {tensor.scales[0]:.6g}, zero point {sum(tensor.zero_points[:1])}"
    return f"{text}, {len(tensor.scales)} scales" if tensor.scales else text


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())
