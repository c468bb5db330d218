"""A weighted shuffle beside PyTorch's sampler, and the padding of batches by budget."""

import functools

import numpy as np

from feedline import core, formats, measure
from feedline.pipeline import Loader, Weighted
from feedline.tools.workloads import harness, peers
from feedline.tools.workloads.peers import torch

_BATCH_SIZE = 256


def weighted() -> harness.Results:
    """Times an epoch of 10 million rows, with all that each contender prepares for it."""
    weights = np.random.default_rng(0).lognormal(size=int(10_000_000 * harness.SCALE.value))
    source = formats.ArraySource(np.zeros(len(weights), np.uint8))

    def ours() -> int:
        return peers.count_batches(Loader(source, _BATCH_SIZE, shuffle=Weighted(weights)))

    contenders = [measure.Contender("feedline", ours)]
    if torch:
        sampler = torch.utils.data.WeightedRandomSampler(weights, len(weights))
        batched = torch.utils.data.BatchSampler(sampler, _BATCH_SIZE, drop_last=False)
        run = functools.partial(peers.count_batches, batched)
        contenders.append(measure.Contender("WeightedRandomSampler", run, target=3))
    yield harness.compare("Weighted batches of 256", contenders, "batches", rounds=3)


def budget() -> harness.Results:
    """Measures padding on documents whose lengths are log-normal. By budget, the target is under 10%."""
    sizes = np.random.default_rng(0).lognormal(5.5, 1, int(50_000 * harness.SCALE.value))
    sizes = sizes.clip(1, 8192).astype(int)
    tokens = core.Ragged.from_row_lengths(np.ones(sizes.sum(), np.uint16), sizes)
    source = formats.ArraySource({"tokens": tokens})
    for name, loader in {
        "max_tokens=16384": Loader(source, max_tokens=16384, shuffle=True),
        "batches of 32": Loader(source, 32, pad=0, shuffle=True),
    }.items():
        real = sizes.sum() / sum(batch["tokens"].size for batch in loader)
        yield measure.Figure(f"Padding, with {name}", 100 * (1 - real), "%")
