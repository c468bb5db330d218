"""From files of text and chats to a loss, against transformers' own tokenizers, templates and models."""

import json
import pickle
import re

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sentencepiece
import tokenizers
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline import core
from feedline.preprocessing import causal_lm, encode_chat, encode_text, preprocess
from feedline.tools.testing import assert_same

MARKED = (
    "{% if tools %}<s>tools {{ tools | tojson }}</s>{% endif %}{% for m in messages %}"
    "<s>{{ m.role }}\n{% if m.role == 'assistant' %}{% generation %}{{ m | tojson }}</s>"
    "{% endgeneration %}{% else %}{{ m | tojson }}</s>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
UNMARKED = re.sub(r"\{% (end)?generation %\}", "", MARKED)


@pytest.fixture(scope="module")
def tokenizer():
    model = tokenizers.ByteLevelBPETokenizer()
    model.train_from_iterator([MARKED], 300, 1, False, ["</s>", "<s>"])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(model.to_str()),
        bos_token="<s>",
        eos_token="</s>",
        chat_template=MARKED,
    )


def everything(data):
    return data.read(range(len(data)))


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def call(arguments):
    function = {"name": "f", "arguments": arguments}
    return said("assistant", "", tool_calls=[{"type": "function", "function": function}])


def tool(properties):
    return {"type": "function", "function": {"name": "f", "parameters": {"properties": properties}}}


def assert_as_template(batch, rows, tokenizer):
    for row, tokens, mask in zip(rows, batch["tokens"], batch["loss_mask"], strict=True):
        own = tokenizer.apply_chat_template(
            row["messages"], row.get("tools"), return_dict=True, return_assistant_tokens_mask=True
        )
        assert tokenizer.decode(tokens) == tokenizer.decode(own["input_ids"])
        assert (tokens.tolist(), mask.tolist()) == (own["input_ids"], own["assistant_masks"])
        assert mask.any()


TEXTS = st.text("aé \n😀", max_size=4)
VALUES = st.sampled_from([2, 2.5, 2.0, True, None, "", "2024-01-31", [], [1], {}, {"z": 1}])
OBJECTS = st.dictionaries(st.sampled_from("ab"), VALUES)
CONTENTS = TEXTS | st.builds(lambda text: [{"type": "text", "text": text}], TEXTS)
PROMPTS = st.builds(said, st.sampled_from(["user", "tool"]), CONTENTS)
REPLIES = st.builds(said, st.just("assistant"), CONTENTS) | st.builds(call, OBJECTS | TEXTS)
CHATS = st.lists(st.tuples(PROMPTS, REPLIES), min_size=1, max_size=3).map(lambda x: [*sum(x, ())])
TOOLS = st.lists(st.builds(tool, OBJECTS), min_size=1, max_size=2)
ROWS = st.fixed_dictionaries({"messages": CHATS}, optional={"tools": TOOLS})


@settings(max_examples=40)
@given(st.lists(ROWS, min_size=1, max_size=4), st.booleans(), st.sampled_from([MARKED, UNMARKED]))
def test_saved_chats_reach_the_template_unchanged(
    tokenizer, tmp_path_factory, rows, lines, template
):
    path = tmp_path_factory.mktemp("chats") / ("chats.jsonl" if lines else "chats.json")
    path.write_text("\n".join(map(json.dumps, rows)) if lines else json.dumps(rows))
    batch = everything(fl.load(path).map(encode_chat(tokenizer, chat_template=template)))
    assert [*batch] == ["tokens", "loss_mask"]
    assert_as_template(batch, rows, tokenizer)


def test_chats_whose_messages_all_have_the_same_keys(tokenizer, tmp_path):
    prompt = said("user", "a", tool_calls=[])
    rows = [{"messages": [prompt, call(x)]} for x in ({"a": 2, "b": 1}, {"b": 1, "a": 2.5})]
    (tmp_path / "chats.json").write_text(json.dumps(rows))
    data = fl.load(tmp_path / "chats.json").materialize(encode_chat(tokenizer))
    assert_as_template(everything(data), rows, tokenizer)


@pytest.mark.parametrize("other", [{"a": 3, "b": ["y"]}, {"b": ["y"]}, {"a": 3}])
def test_a_table_gives_the_same_chats_or_an_error(tokenizer, tmp_path, other):
    chats = [[said("user", "a"), call(each)] for each in ({"a": 2, "b": ["x"]}, other)]
    rows = [{"messages": chat} for chat in chats]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "chats.parquet")
    data = fl.load(tmp_path / "chats.parquet").map(encode_chat(tokenizer))
    if len(other) == 2:
        assert_as_template(everything(data), rows, tokenizer)
    else:
        with pytest.raises(core.DataError, match="may not be what was saved"):
            everything(data)
    features = datasets.Features(messages=datasets.List(datasets.Json()))
    data = fl.load(datasets.Dataset.from_list(rows, features)).map(encode_chat(tokenizer))
    assert_as_template(everything(data), rows, tokenizer)


def test_a_list_of_tools_is_for_every_row(tokenizer):
    row = {"messages": [said("user", "a"), call({})], "tools": [tool({})]}
    batch = preprocess(encode_chat(tokenizer, tools=row["tools"]))({"messages": [row["messages"]]})
    assert_as_template(batch, [row], tokenizer)


@pytest.mark.parametrize(
    ("chat", "template", "message"),
    [
        ([{"from": "gpt", "value": "a"}], MARKED, "each have a 'role'"),
        ([], MARKED, "each have a 'role'"),
        ([said("tool", "a")], "{{ raise_exception('No tools') }}", "fails on .*'tool'.*No tools"),
        ("hello", MARKED, "not valid JSON"),
        ('{"role": "user"}', MARKED, "must be a list of objects"),
        ([said("user", "\ud83d")], MARKED, "in UTF-8"),
        ([said("user", "a"), said("gpt", "b")], MARKED, "No token of the chat"),
        ([said("user", "a"), said("gpt", "b")], UNMARKED, "No token of the chat"),
        ([said("assistant", "b")], UNMARKED, "Cannot tell which tokens are message 0"),
        ([said("user", "a"), call({})], "{{ messages | length }}" + UNMARKED, "Cannot tell"),
    ],
)
def test_a_chat_that_cannot_be_masked_is_an_error(tokenizer, chat, template, message):
    with pytest.raises(core.FeedlineError, match=message):
        preprocess(encode_chat(tokenizer, chat_template=template))({"messages": [chat]})


def test_a_chat_with_no_reply_gets_a_warning(tokenizer):
    with pytest.warns(UserWarning, match="no reply"):
        preprocess(encode_chat(tokenizer))({"messages": [[said("user", "a")]]})


def chats_of(count):
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice([*"abc "], n)) for n in rng.integers(1, 20, 2 * count)]
    pairs = zip(texts[::2], texts[1::2], strict=True)
    messages = [json.dumps([said("user", a), said("assistant", b)]) for a, b in pairs]
    return fl.load({"messages": messages, "id": np.arange(count)})


def test_an_overlong_chat_is_an_error_until_the_user_chooses(tokenizer, tmp_path):
    mapped = chats_of(4).map(encode_chat(tokenizer))
    chats_of(4).materialize(encode_chat(tokenizer), path=tmp_path, version=1)
    stored = fl.load(tmp_path)
    edited = stored.map(lambda batch: {"tokens": batch["tokens"].astype("u2")})
    listed = stored.map(lambda batch: {"tokens": [row[:-1] for row in batch["tokens"]]})
    text = fl.load({"tokens": everything(edited)["tokens"][:]})
    joined = fl.concat([stored, stored[:2]]), fl.concat([text, edited])
    for data in (mapped, mapped.materialize(), stored, edited, listed, *joined):
        with pytest.raises(core.ArgumentError, match="trains a reply without its prompt"):
            data.pack(16)
        assert data.pack(16, overlong="split").source.overlong_documents == len(data)
    assert len(fl.load({"tokens": [[1, 2, 3]], "loss_mask": [[0, 1, 1]]}).pack(2)) == 2


def test_text_is_encoded_as_the_tokenizer_does_it(tokenizer, tmp_path):
    texts = ["role é", "", "a</s>"]
    data, own = fl.load({"body": texts}), tokenizer(texts)["input_ids"]
    tokenizer.save_pretrained(tmp_path)
    for given_as in (tokenizer, tmp_path, tmp_path / "tokenizer.json"):
        encoded = pickle.loads(pickle.dumps(data.map(encode_text(given_as, "body"))))
        assert everything(encoded)["tokens"].to_list() == own
        assert encoded.read([])["tokens"].dtype == np.int32
    ended = data.map(f"encode_text({str(tmp_path)!r}, 'body', bos=True, eos=True)")
    assert everything(ended)["tokens"].to_list() == [[1, *row, 0] for row in own]
    with pytest.raises(core.DataError, match="not UTF-8"):
        preprocess(encode_text(tokenizer))({"text": [b"\xff"]})
    with pytest.raises(core.ArgumentError, match="has no chat template"):
        encode_chat(tmp_path / "tokenizer.json")


def test_sentencepiece_encodes_text_but_has_no_chat_template(tmp_path):
    texts, path = ["the cat", "", "a hat"], tmp_path / "a.model"
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_prefix=tmp_path / "a", model_type="char", minloglevel=2
    )
    processor = sentencepiece.SentencePieceProcessor(model_file=str(path))
    for given_as in (processor, path):
        batch = preprocess(encode_text(given_as, eos=True))({"text": texts})
        assert batch["tokens"].to_list() == processor.encode(texts, add_eos=True)
    for each in (processor, sentencepiece.SentencePieceProcessor(model_file=str(path))):
        fl.load({"text": texts}).materialize(encode_text(each), path=tmp_path / "made", version=1)
    assert len([*tmp_path.glob("made/*/feedline.json")]) == 1
    with pytest.raises(core.ArgumentError, match="needs a fast Hugging Face tokenizer"):
        encode_chat(path)


@pytest.mark.parametrize("mapped", [False, True])
def test_the_rows_that_fill_a_batch_are_not_trained_on(mapped):
    rows = fl.load({"tokens": fl.core.Ragged(np.arange(1, 9), [0, 4, 8])}).pack(4)
    rows, transform = (rows.map("causal_lm"), None) if mapped else (rows, "causal_lm")
    (batch,) = rows.loader(3, transform=transform, remainder="pad")
    assert (batch["labels"] != -100).sum(1).tolist() == [3, 3, 0]


def test_chats_as_lists_of_dicts_are_told_their_form():
    turn = {"role": "user", "content": "a"}
    with pytest.raises(core.ArgumentError, match=r"'messages'.*a chat as JSON text"):
        everything(fl.load([{"messages": [turn]}, {"messages": [turn, turn]}]))


def test_labels_leave_out_first_tokens_padding_and_the_loss_mask():
    mask = [[1, 0, 1], [1, 1]]
    data = fl.load({"tokens": [[5, 0, 7], [8, 0]], "loss_mask": mask, "attention_mask": mask})
    expected = {
        "input_ids": np.array([[5, 0, 7, 8, 0, 0]]),
        "position_ids": np.array([[0, 1, 2, 0, 1, 0]]),
        "labels": np.array([[-100, -100, 7, -100, 0, -100]]),
    }
    assert_same(everything(data.pack(6).map("causal_lm")), expected)
    assert "loss_mask" in data.pack(6).map(causal_lm(keep="loss_mask")).spec
    for rows in (data, data.pack(6, shift="document")):
        with pytest.raises(core.ArgumentError, match="without shift="):
            everything(rows.map("causal_lm"))


@pytest.mark.parametrize(
    ("kind", "attention"), [("llama", "sdpa"), ("gpt2", "eager"), ("qwen2", "sdpa")]
)
def test_a_packed_loss_is_that_of_the_documents_alone(tokenizer, tmp_path, kind, attention):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    own = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    own = own if kind == "gpt2" else {"intermediate_size": 16, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(tokenizer), initializer_range=0.5, **sizes, **own
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    chats = chats_of(9).materialize(encode_chat(tokenizer))
    losses, counts = [], []
    for chat in chats:
        tokens = torch.tensor(chat["tokens"][None]).long()
        labels = tokens.where(torch.tensor(chat["loss_mask"]), -100)
        losses.append(model(tokens, labels=labels).loss.item())
        counts.append(chat["loss_mask"][1:].sum())
    expected = pytest.approx(np.average(losses, weights=counts), rel=1e-5)

    rows = chats.pack(256)
    assert 1 < len(rows) < len(chats) / 2
    (batch,) = rows.loader(len(rows), transform="causal_lm").to_torch()
    assert model(**batch, use_cache=False).loss.item() == expected

    class LoaderTrainer(transformers.Trainer):
        def get_train_dataloader(self):
            return self.accelerator.prepare(rows.loader(1, transform="causal_lm").to_torch())

    arguments = transformers.TrainingArguments(
        tmp_path,
        max_steps=1,
        learning_rate=0,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=len(rows),
        save_strategy="no",
        use_cpu=True,
    )
    for trainer in (transformers.Trainer, LoaderTrainer):
        assert trainer(model, arguments, train_dataset=rows.map("causal_lm")).train()[1] == expected
