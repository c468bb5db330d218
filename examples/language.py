"""Filters, tokenizes, packs and mixes text for a language model, and resumes on another number of hosts.

By default it writes a dataset of made-up sentences. To use a prepared TFDS dataset with a `text` feature
instead, such as c4/en, pass `--dataset` and `--data_dir`. With `--work_dir`, a second run reuses the
tokens from the first. It does not need TensorFlow.
"""

import functools
import io
import itertools
import json
import os
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from absl import app, flags

import feedline as fl
from feedline import core, storage
from feedline.core import batches
from feedline.preprocessing import encode_text
from feedline.tfds_source import write_dataset

sentencepiece = core.require("sentencepiece", "This example")

_DATASET = flags.DEFINE_string("dataset", None, "A prepared TFDS dataset with a `text` feature.")
_DATA_DIR = flags.DEFINE_string("data_dir", None, "The folder that holds --dataset.")
_WORK_DIR = flags.DEFINE_string(
    "work_dir", None, "A folder in which to keep the tokenizer and the tokens."
)
_LENGTH = flags.DEFINE_integer(
    "length", 2048, "The number of tokens in a packed row.", lower_bound=1
)

_WEIGHTS = {"train[:80%]": 3, "train[80%:]": 1}


def stories(count: int) -> Iterator[dict[str, str]]:
    """Yields documents whose lengths vary as those of web pages do."""
    rng = np.random.default_rng(0)
    syllables = [a + b for a in "bdfgklmnprstvz" for b in "aeiou"]
    words = ["".join(rng.choice(syllables, rng.integers(1, 4))) for _ in range(3000)]
    for size in rng.lognormal(5, 1.1, count).astype(int) + 1:
        yield {"text": " ".join(words[n % len(words)] for n in rng.zipf(1.2, size)) + "."}


def tokenizer_for(data: fl.Dataset, path: str) -> Any:
    """Returns the SentencePiece model at `path`, which is first trained if it is not there."""
    if not os.path.exists(path):
        texts = (example["text"].decode() for example in itertools.islice(data, 2000))
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=texts,
            model_writer=(model := io.BytesIO()),
            model_type="bpe",
            vocab_size=2000,
            pad_id=0,
            unk_id=3,
            minloglevel=2,
        )
        with storage.atomic_write(path) as file:
            file.write(model.getvalue())
    return sentencepiece.SentencePieceProcessor(model_file=path)


def long_enough(batch: Any) -> list[bool]:
    """Keeps documents of at least twenty words."""
    return [text.count(b" ") >= 19 for text in batch["text"]]


def run(name: str, data_dir: str | None, work_dir: str) -> None:
    """Builds the pipeline, resumes it, and prints a summary of each stage."""
    os.makedirs(work_dir, exist_ok=True)
    load = functools.partial(fl.load, name, data_dir=data_dir, features="text")
    tokenizer = tokenizer_for(load("train"), f"{work_dir}/tokenizer.model")
    tokenize: Any = [encode_text(tokenizer, bos=True, eos=True), "keep('tokens')"]

    parts = {}
    for split in _WEIGHTS:
        texts = load(split)
        kept = texts.filter(long_enough, version="1")
        tokens = kept.materialize(tokenize, path=f"{work_dir}/tokens", version="1")
        parts[split] = rows = tokens.pack(_LENGTH.value)
        packed = f"in {len(rows):,} rows, {rows.source.fill:.1%} full"
        print(f"{split}: {len(kept):,} of {len(texts):,} documents {packed}")
    mixture = fl.mix(parts, _WEIGHTS)
    loader = functools.partial(
        mixture.loader, global_batch_size=12, shuffle=True, transform="causal_lm"
    )

    two, three = ([loader(process=fl.Process(n, count)) for n in range(count)] for count in (2, 3))
    for _ in itertools.islice(zip(*two, strict=True), 20):
        pass  # A training step would take each host's batch here.
    checkpoint = json.dumps(two[0].state_dict())
    for host in three:
        host.load_state_dict(json.loads(checkpoint))
    resumed = batches.concatenate([next(iter(host)) for host in three])
    expected = batches.concatenate([host.batch_at(20) for host in two])
    same = all((resumed[key] == expected[key]).all() for key in expected)
    print(f"Step 20 on three hosts is {'the same as' if same else 'NOT the same as'} on two.")
    print({key: f"{leaf.dtype}{[*leaf.shape]}" for key, leaf in resumed.items()})


def main(_: list[str]) -> None:
    """Runs the example."""
    with tempfile.TemporaryDirectory() as folder:
        if not _DATASET.value:
            write_dataset("stories", {"train": stories(5000)}, data_dir=folder)
        data_dir = _DATA_DIR.value if _DATASET.value else folder
        run(_DATASET.value or "stories", data_dir, _WORK_DIR.value or folder)


if __name__ == "__main__":
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))  # Where `bazel run` was typed.
    app.run(main)
