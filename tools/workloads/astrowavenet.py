"""AstroWaveNet's input pipeline in today's tf.data, as a peer and as an oracle."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

tf: Any = importlib.import_module("tensorflow")


def kepler_parser(payload: Any) -> dict[str, Any]:
    """Returns the inputs of one Kepler record."""
    series = {"time": tf.float32, "flux": tf.float32, "mask": tf.int64}
    schema = {name: tf.io.VarLenFeature(dtype) for name, dtype in series.items()}
    stored = tf.io.parse_single_example(
        payload, schema | {"kepler_id": tf.io.FixedLenFeature((), tf.int64)}
    )
    mask = tf.cast(stored["mask"].values, tf.float32)
    return {
        "autoregressive_input": stored["flux"].values,
        "conditioning_stack": mask,
        "weights": mask,
        "time": stored["time"].values,
        "example_id": tf.cast(stored["kepler_id"], tf.int32),
    }


def dataset(
    paths: Sequence[str],
    parser: Callable[[Any], Mapping[str, Any]],
    batch_size: int,
    *,
    training: bool,
    shuffle: bool = True,
    max_length: int | None = 1024,
    use_tpu: bool = False,
) -> Any:
    """Returns the batches, with the original's readers, buffers and threads."""
    files = tf.data.Dataset.from_tensor_slices(list(paths))
    payloads = (files.shuffle(len(paths)) if training else files).interleave(
        lambda path: tf.data.TFRecordDataset(path, buffer_size=16_000_000),
        cycle_length=8,
        block_length=8,
        num_parallel_calls=8,
        deterministic=False,
    )
    if training:
        payloads = (payloads.shuffle(1000) if shuffle else payloads).repeat()

    def shaped(inputs: Mapping[str, Any]) -> dict[str, Any]:
        example = dict(inputs)
        for name in example.keys() - {"example_id"}:
            steps = example[name][:max_length]
            example[name] = steps if steps.shape.rank == 2 else steps[:, None]
        return {"weights": tf.ones_like(example["autoregressive_input"]), **example}

    examples = payloads.map(parser, num_parallel_calls=4).map(shaped)
    width = max_length if use_tpu else None
    shapes = {k: [width, *s.shape[1:]][: s.shape.rank] for k, s in examples.element_spec.items()}
    batches = examples.padded_batch(batch_size, shapes)

    def filled(rows: Any) -> Any:
        return tf.pad(
            rows, [[0, batch_size - tf.shape(rows)[0]]] + [[0, 0]] * (rows.shape.rank - 1)
        )

    if use_tpu and not training:
        batches = batches.map(lambda batch: tf.nest.map_structure(filled, batch))
    return batches.prefetch(max(1, 256 // batch_size))
