"""A scan through preprocessing steps or layers is run again when what they load has changed."""

import os

import numpy as np
import pytest
import sentencepiece

from feedline import core
from feedline.pipeline import Map, materialize
from feedline.preprocessing import TextVectorization, preprocess
from feedline.tools.testing import assert_same
from feedline.tools.testing.documents import Documents

pytestmark = pytest.mark.usefixtures("cache_dir")


@pytest.fixture
def words():
    """Returns a source of 200 words. No sample has the row of the rare one."""
    texts = core.object_array([b"rare" if row == 100 else b"common" for row in range(200)])
    return materialize(Documents([1] * 200), lambda batch: {"text": texts[batch["id"]]})


def test_a_lookup_whose_file_changed_in_a_rare_word(words, tmp_path):
    for lines, number in [("common\n", -1), ("common\nrare\n", 1)]:
        (tmp_path / "words.txt").write_text(lines)
        steps = preprocess(f"lookup('{tmp_path}/words.txt', key='text')")
        assert materialize(words, steps, version=1)[100]["text"] == number


def test_a_tokenizer_whose_file_changed(words, tmp_path):
    for text in ("common rare", "common yellow"):
        with open(tmp_path / "pieces.model", "wb") as model:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(["common"] * 9 + [text]),
                model_writer=model,
                model_type="word",
                vocab_size=5,
                minloglevel=2,
            )
        steps = preprocess(
            f"tokenize(4, 'yes', '{tmp_path}/pieces.model', sample_if_multi=False, key='text')"
        )
        made = [materialize(words, steps, path=tmp_path / text, version=1) for _ in range(2)]
        assert made[0].path == made[1].path
        assert_same(materialize(words, steps, version=1).read([100]), steps(words.read([100])))


def test_a_layer_is_adapted_again_when_its_function_gives_other_tokens(words, monkeypatch):
    def suffixed(texts):
        return np.char.add(np.asarray(texts, str), os.environ["SUFFIX"])

    for suffix in "ab":
        monkeypatch.setenv("SUFFIX", suffix)
        for layer, source in [
            (TextVectorization(standardize=suffixed), Map(words, lambda batch: batch["text"])),
            (TextVectorization(), Map(words, lambda batch: suffixed(batch["text"]))),
        ]:
            layer.adapt(source, version=1)
            assert layer.get_vocabulary()[2:] == [f"common{suffix}", f"rare{suffix}"]
