"""A new preprocessing step in one file: a random gain, which strings can then name."""

import numpy as np

from feedline import adapters, core, pipeline, preprocessing


def random_gain(low: float, high: float, key: str = "audio") -> pipeline.TransformLike:
    """Returns a step that multiplies each row of `key` by a number from `low` to `high`."""

    def apply(batch: core.Batch, info: pipeline.BatchInfo) -> core.Batch:
        # Draws that follow from the rows' seeds are the same after a resume.
        gains = [np.random.default_rng(seed).uniform(low, high) for seed in info.seeds]
        return batch | {key: batch[key] * np.array(gains, np.float32)[:, None]}

    return apply


preprocessing.register("random_gain", random_gain)

if __name__ == "__main__":
    source = adapters.ArraySource({"audio": np.ones((4, 2), np.float32)})
    for batch in pipeline.Loader(source, 4, transform="random_gain(0.5, 2)"):
        print(batch["audio"])
