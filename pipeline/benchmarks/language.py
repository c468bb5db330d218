"""Tokenizing beside the tokenizer's own call, packing beside TRL's, and Megatron's files beside a copy."""

import functools
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from feedline import core, measure
from feedline.adapters import TokenSource
from feedline.pipeline import Loader, Packed
from feedline.pipeline.benchmarks.scans import LENGTH, ROWS, consume, stored
from feedline.preprocessing import encode_text, preprocess
from feedline.tools.testing.documents import megatron_index
from feedline.tools.workloads import datasets, harness

hugging_face, tokenizers, torch, transformers, trl, sft = map(
    harness.Module,
    ("datasets", "tokenizers", "torch", "transformers", "trl", "trl.trainer.sft_trainer"),
)


def tokenizing() -> harness.Results:
    """Compares batches of 256 texts, with a byte-level BPE tokenizer that is trained on them."""
    rng = np.random.default_rng(0)
    words = np.array(["".join(rng.choice([*"aeinorstlu"], n)) for n in rng.integers(2, 9, 50_000)])
    sizes = rng.lognormal(5, 1, datasets.scaled(2048)).astype(int)
    texts = [" ".join(words[rng.zipf(1.2, size) % len(words)]) for size in sizes]
    model = tokenizers.ByteLevelBPETokenizer()
    model.train_from_iterator(texts, 16_000, show_progress=False)
    own = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(model.to_str())
    )
    parts, step = (
        [texts[n : n + 256] for n in range(0, len(texts), 256)],
        preprocess(encode_text(own)),
    )
    given = [{"text": core.object_array([text.encode() for text in part])} for part in parts]
    tokens = np.concatenate(own(texts)["input_ids"]).astype(np.int32)
    contenders = [
        measure.Contender(
            "feedline",
            lambda: consume(map(step, given), len(tokens)),
            lambda: np.concatenate([step(batch)["tokens"].values for batch in given]),
        ),
        measure.Contender(
            "the tokenizer's call",
            lambda: consume(map(own, parts), len(tokens)),
            tokens.copy,
            1 / 1.1,
        ),
    ]
    yield harness.compare(f"Tokenizing {len(texts):,} texts", contenders, "tokens")


def packed_epoch() -> harness.Results:
    """Compares packing stored tokens, and then one shuffled epoch of a model's inputs as tensors."""
    documents = stored(datasets.scaled(20_000), 270, harness.DATA_DIR.value)
    tokens = documents.read(range(len(documents)))["tokens"]
    table = hugging_face.Dataset.from_dict({"input_ids": [*tokens.astype(np.int32)]})
    hugging_face.disable_progress_bars()

    def ours() -> Iterable[Any]:
        harness.empty_cache()
        loader = Loader(Packed(documents, LENGTH), ROWS, shuffle=True, transform="causal_lm")
        return ({key: torch.from_numpy(leaf) for key, leaf in batch.items()} for batch in loader)

    def theirs(form: str | None, workers: int) -> Any:
        rows = trl.pack_dataset(table, LENGTH, "bfd_split").with_format(form)
        collate = sft.DataCollatorForLanguageModeling(0)
        return torch.utils.data.DataLoader(
            rows, ROWS, True, num_workers=workers, collate_fn=collate
        )

    def contender(name: str, epoch: Any, target: float | None = None) -> measure.Contender:
        def counts() -> Any:
            return sum(np.bincount(x["input_ids"].ravel(), minlength=32_000)[1:] for x in epoch())

        return measure.Contender(name, lambda: consume(epoch(), len(tokens.values)), counts, target)

    contenders = [
        contender("feedline", ours),
        contender("datasets and TRL", functools.partial(theirs, None, 0), 25),
        contender("datasets and TRL, as NumPy", functools.partial(theirs, "numpy", 0), 25),
        contender(
            "datasets and TRL, as NumPy, 2 workers", functools.partial(theirs, "numpy", 2), 25
        ),
    ]
    yield harness.compare(
        f"Packing {len(documents):,} documents, and an epoch", contenders, "tokens", 3
    )


def _write_megatron(count: int, folder: str) -> None:
    rng = np.random.default_rng(0)
    sizes = 1 + (270 * rng.lognormal(0, 1.05, count)).astype(int)
    Path(folder, "a.idx").write_bytes(megatron_index(sizes, np.arange(count + 1)))
    with open(f"{folder}/a.bin", "wb") as file:
        for part in np.array_split(sizes, 100):
            rng.integers(1, 32_000, part.sum(), np.uint16).tofile(file)


def megatron_rows(path: str) -> Loader:
    """Returns a Loader of the shuffled rows of a file, which are cut as Megatron cuts them."""
    return Loader(Packed(TokenSource(path), LENGTH, mode="split"), ROWS, shuffle=True)


def megatron() -> harness.Results:
    """Compares shuffled epochs by CPU time, and measures their memory at two sizes."""
    counts = [datasets.scaled(100_000) * times for times in (1, 10)]
    paths = [f"{harness.kept_folder(f'megatron-{n}', _write_megatron, n)}/a.bin" for n in counts]
    loader, tokens = megatron_rows(paths[0]), np.memmap(paths[0], np.uint16, "r")
    rows = np.asarray(tokens[: len(tokens) // LENGTH * LENGTH]).reshape(-1, LENGTH)
    order = np.array_split(np.random.default_rng(0).permutation(len(rows)), len(loader))
    contenders = [
        measure.Contender("feedline", lambda: consume(loader, len(tokens))),
        measure.Contender(
            "bound: a bare copy", lambda: consume((rows[x] for x in order), rows.size)
        ),
    ]
    title, rounds = f"{len(tokens):,} tokens in Megatron's files, by CPU time", harness.ROUNDS.value
    yield measure.compare(title, contenders, unit="tokens", rounds=rounds, clock=time.process_time)
    code = f"import sys, {__name__} as this\nfor _ in this.megatron_rows(sys.argv[1]): pass"
    small, large = (harness.peak_memory(code, path) for path in paths)
    yield measure.Figure("  anonymous memory, with the planning", small, "MB")
    yield measure.Figure("  at ten times the size", large, "MB", limit=1.25 * small)
