"""Accelerate and Hugging Face's Trainer, in one process and in two.

These fail if Accelerate stops asking for `_is_accelerate_prepared`.
"""

import json

import pytest

from feedline.pipeline import Loader
from feedline.tools.testing import Numbers, ids_of, processes

PROGRAM = """
    import json, os, sys
    index, addresses, folder = sys.argv[1], sys.argv[2].split(","), sys.argv[3]
    count, (host, port) = len(addresses), addresses[0].split(":")
    if count > 1:
        os.environ.update(MASTER_ADDR=host, MASTER_PORT=port, RANK=index, LOCAL_RANK=index)
        os.environ.update(WORLD_SIZE=str(count), LOCAL_WORLD_SIZE=str(count))
    import accelerate, numpy as np, torch, transformers
    from feedline.adapters import ArraySource, adapt
    from feedline.core import Ragged
    from feedline.pipeline import Loader, Map, Mixture, Packed, Process
    from feedline.tools.testing import Numbers
    found = {}

    def made(size=64, process=None, source=lambda numbers: numbers, **options):
        process = process or Process.current()
        options = {"global_batch_size": 8, "shuffle": True, "process": process, **options}
        return adapt(Loader(source(Numbers(size)), **options)).get_torch_dataloader()

    def accelerator(accumulate=1, **options):
        config = accelerate.DataLoaderConfiguration(**options)
        return accelerate.Accelerator(
            cpu=True, dataloader_config=config, gradient_accumulation_steps=accumulate
        )

    def gathered(batches):
        return [usual.gather(batch["id"]).tolist() for batch in batches]

    def error_of(batches, **options):
        try:
            next(iter(accelerator(**options).prepare(batches)))
        except ValueError as error:
            return str(error)

    too_early = made()
    usual = accelerator()
    for name, options in {
        "default": {}, "undispatched": {"dispatch_batches": False}, "split": {"split_batches": True}
    }.items():
        batches = accelerator(**options).prepare(made())
        found[name] = [len(batches), gathered(batches) + gathered(batches)]

    texts = lambda numbers: Map(numbers, lambda b: {**b, "text": b["id"].astype("S").astype(object)})
    found["strings"] = gathered(usual.prepare(made(source=texts)))
    whole = made(process=Process(0, 1), global_batch_size=8 // count)
    found["unshared"] = gathered(usual.prepare(whole))
    found["too early"] = sum(gathered(usual.prepare(too_early)), [])
    padded = usual.prepare(made(21, remainder="pad"))
    found["metrics"] = [usual.gather_for_metrics(batch["id"]).tolist() for batch in padded]

    accumulating, found["synced"] = accelerator(accumulate=3), []
    model, batches = accumulating.prepare(torch.nn.Linear(1, 1), made())
    for each in (batches, accumulating.skip_first_batches(batches, 3)):
        for _ in each:
            with accumulating.accumulate(model):
                found["synced"].append(int(accumulating.sync_gradients))

    for stateful in (True, False):
        first, second = (accelerator(use_stateful_dataloader=stateful) for _ in range(2))
        batches, resumed = first.prepare(made()), second.prepare(made())
        gathered(batches)
        for step, _ in enumerate(batches, 1):
            if step == 3:
                first.save_state(f"{folder}/{stateful}")
                first.wait_for_everyone()
        second.load_state(f"{folder}/{stateful}")
        resumed.set_epoch(1)
        rest = resumed if stateful else second.skip_first_batches(resumed, 3)
        next(iter(rest))
        found[f"stateful={stateful}"] = gathered(rest) + gathered(resumed)

    if count > 1:
        own = lambda: torch.utils.data.DataLoader(made().dataset, 1)
        found["errors"] = [
            error_of(own()),
            error_of(own(), dispatch_batches=False),
            error_of(made(process=Process(0, 1)), use_stateful_dataloader=True),
        ]

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

        def forward(self, id):
            self.seen.append(usual.gather(id).tolist())
            return {"loss": self.weight.sum()}

    def trained(name, batches=None, dataset=None, resume=None, **options):
        class Trainer(transformers.Trainer):
            def get_train_dataloader(self):
                return batches(self) if batches else super().get_train_dataloader()

        arguments = transformers.TrainingArguments(
            f"{folder}/{name}", use_cpu=True, num_train_epochs=3, save_steps=5, disable_tqdm=True,
            per_device_train_batch_size=8 // count, report_to=[], **options,
        )
        model = Model()
        trainer = Trainer(model, arguments, train_dataset=dataset)
        trainer.train(resume and f"{folder}/{name}/checkpoint-{resume}")
        usual.wait_for_everyone()
        return model.seen

    ways = {"plain": lambda _: made(), "prepared": lambda trainer: trainer.accelerator.prepare(made())}
    for name, way in ways.items():
        found["trainer " + name] = [trained(name, way, resume=step) for step in (None, 5, 10)]
    found["accumulated"] = [
        trained("accumulated", ways["plain"], resume=step, gradient_accumulation_steps=2)
        for step in (None, 5)
    ]
    found["source"] = trained("source", dataset=Numbers(64))
    try:
        trained("dataset", dataset=made().dataset)
    except ValueError as error:
        found["dataset"] = str(error)

    def refusal(call, *arguments, **options):
        try:
            call(*arguments, **options)
        except (TypeError, ValueError) as error:
            return str(error)

    found["mixture"] = refusal(trained, "mixture", dataset=Mixture({"a": Numbers(9), "b": Numbers(9)}))

    def mixed(weight, state=None):
        pair = {"a": Numbers(99), "b": Numbers(99, 100)}
        batches = made(source=lambda _: Mixture(pair, {"a": weight, "b": 1}), epochs=None)
        if state:
            batches.load_state_dict(state, remix=True)
        return batches

    found["remixed"] = [
        trained("remixed", lambda _: mixed(3), max_steps=5),
        trained("remixed", lambda _: mixed(0.5, mixed(3).state_dict(5)), resume=5, max_steps=15),
        trained("remixed", lambda _: mixed(0.5), resume=10, max_steps=15),
    ]
    sentences = lambda _: ArraySource(
        {"id": np.arange(40), "x": Ragged.from_row_lengths(np.ones(180), np.arange(40) % 8 + 1)}
    )
    budget = made(source=sentences, global_batch_size=None, max_tokens=28, length_buckets=[4, 8])
    found["budget"] = [
        n for batch in usual.prepare(budget)
        for n in usual.gather(batch["id"])[usual.gather(batch["_mask"].int()) > 0].tolist()
    ]

    even = made(source=sentences, global_batch_size=None, max_tokens=28, rows_multiple=2,
                length_buckets=[4, 8], shuffle=True)
    found["even budget"] = [
        n for batch in usual.prepare(even) for n in usual.gather_for_metrics(batch["id"]).tolist()
    ]

    def stream(first=0, prepared=False, **options):
        def batches(trainer):
            ids = [{"id": np.arange(n, n + 2)} for n in (first, first + 2)]
            made = adapt(ids, **options).get_torch_dataloader()
            return trainer.accelerator.prepare(made) if prepared else made

        try:
            return trained("stream", batches)[:2]
        except ValueError as error:
            return str(error)

    rank = int(index)
    found["streams"] = count > 1 and {
        "same": stream(),
        "same, said to be divided": stream(divided=True),
        "same, prepared": stream(prepared=True),
        "overlapping": stream(rank),
        "overlapping, whole": stream(rank, divided=False),
        "parts": stream(4 * rank, divided=True),
        "parts, prepared": stream(4 * rank, True, divided=True),
        "unknown, prepared": stream(4 * rank, True),
        "the first process's, prepared": stream(4 * rank, True, divided=False),
    }
    sampler = torch.utils.data.DistributedSampler(range(16), count, rank, shuffle=False)
    sampled = adapt(torch.utils.data.DataLoader(Numbers(16), 2, sampler=sampler))
    found["sampled"] = [
        [usual.gather(batch["id"]).tolist(), usual.gradient_state.end_of_dataloader]
        for batch in usual.prepare(sampled.get_torch_dataloader())
    ]
    reseeded = lambda _: made(seed=1)
    found["changed"] = [
        refusal(trained, "plain", reseeded, resume=5),
        refusal(trained, "plain", lambda _: made(80), resume=10),
        refusal(trained, "plain", ways["plain"], resume=5, gradient_accumulation_steps=2),
        refusal(trained, "plain", reseeded, resume=20, ignore_data_skip=True),
    ]

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}
    llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=9, **sizes))
    llama.lm_head.weight.data *= 100
    tokens = np.random.default_rng(0).integers(1, 9, (13, 6))

    def evaluated(data, model=llama, prepared=True):
        class Trainer(transformers.Trainer):
            def get_eval_dataloader(self, dataset=None):
                if not hasattr(data, "get_torch_dataloader"):
                    return super().get_eval_dataloader(data)
                batches = data.get_torch_dataloader()
                return self.accelerator.prepare(batches) if prepared else batches

        arguments = transformers.TrainingArguments(
            f"{folder}/eval", use_cpu=True, per_device_eval_batch_size=8 // count, report_to=[],
            disable_tqdm=True,
        )
        rows = lambda predicted: {"rows": len(predicted.label_ids)}
        metrics = Trainer(model, arguments, eval_dataset=[0], compute_metrics=rows).evaluate()
        return [metrics["eval_loss"], metrics.get("eval_rows")]

    def by_budget(multiple):
        rows = Ragged.from_row_lengths(np.ones(66, int), range(1, 12))
        source = ArraySource({"input_ids": rows[1:], "labels": rows[1:]})
        options = {"length_buckets": [11], "rows_multiple": multiple, "process": Process.current()}
        return adapt(Loader(source, max_tokens=55, **options))

    found["evaluated by budget"] = [evaluated(by_budget(2))[1], refusal(evaluated, by_budget(1))]

    def loss_of(rows):
        return llama(torch.tensor(rows), labels=torch.tensor(rows)).loss.item()

    def padded(data, **options):
        return adapt(data, batch_size=8 // count, remainder="pad", process=Process.current(), **options)

    found["scored"] = [
        [evaluated(padded({"input_ids": rows, "labels": rows}), llama, prepared), [loss_of(rows), len(rows)]]
        for rows, prepared in ((tokens, True), (tokens[:11], False))
    ]
    short = Ragged.from_row_lengths(tokens[:8, :4].ravel(), [4] * 8)
    documents = ArraySource({"input_ids": short, "labels": short})
    made_later = lambda batch: {**batch, "labels": batch["input_ids"]}
    for data in (
        padded(documents, pad=6),
        padded(Map(Packed(documents, 6, key="input_ids"), made_later)),
        Packed(documents, 6, key="input_ids"),
    ):
        found["scored"].append([evaluated(data), [loss_of(tokens[:8, :4]), 8]])

    class Regression(torch.nn.Linear):
        def forward(self, x, labels, **_):
            return {"loss": (x - labels).square().mean(), "logits": x}

    numbers = padded({"x": np.ones(13, "float32"), "labels": np.zeros(13, "float32")})
    model = Regression(1, 1)
    found["regression"] = evaluated(numbers, model) if count == 1 else refusal(evaluated, numbers, model)

    class Strict(Regression):
        def forward(self, x, labels):
            return super().forward(x, labels.float())

    rows = {"x": np.arange(14, dtype="float32"), "labels": np.zeros(14, int)}
    by_six = adapt(rows, batch_size=6 // count, process=Process.current())
    found["weighed"] = [evaluated(by_six, Strict(1, 1))]
    if count == 1:
        parts = [{name: leaf[part] for name, leaf in rows.items()} for part in (slice(3), slice(3, 14))]
        found["weighed"] += [evaluated(adapt(parts), Strict(1, 1), False)]
        found["weighed"] += [evaluated(padded(rows), Strict(1, 1))]

    if count > 1:
        early = made()
        accelerate.state.AcceleratorState._reset_state()
        accelerate.Accelerator.multi_device = True  # It allows a mesh only on accelerators.
        config = accelerate.ParallelismConfig(tp_size=2)
        split = accelerate.Accelerator(cpu=True, parallelism_config=config)
        found["replica"] = [split.gather(batch["id"]).tolist() for batch in split.prepare(made())]
        found["before the mesh"] = refusal(list, early)
    print(json.dumps(found), flush=True)
    os._exit(0)
"""


def run(count, folder):
    first, *others = (json.loads(out.splitlines()[-1]) for out in processes(PROGRAM, count, folder))
    assert all(other.keys() == first.keys() for other in others)
    return first


@pytest.fixture(scope="module")
def on_two(tmp_path_factory):
    return run(2, tmp_path_factory.mktemp("two"))


@pytest.fixture(scope="module", params=[1, 2])
def found(request, on_two, tmp_path_factory):
    return on_two if request.param == 2 else run(1, tmp_path_factory.mktemp("one"))


def steps(start, stop, size=64):
    loader = Loader(Numbers(size), 8, shuffle=True)
    return [ids_of([loader.batch_at(step)]) for step in range(start, stop)]


@pytest.mark.parametrize("config", ["default", "undispatched", "split"])
def test_prepare_keeps_every_row(found, config):
    assert found[config] == [8, steps(0, 16)]


@pytest.mark.parametrize("case", ["strings", "unshared"])
def test_strings_and_a_loader_that_was_not_shared_out(found, case):
    assert found[case] == steps(0, 8)


def test_a_remixed_run_repeats_no_row_and_the_trainer_resumes_it(found):
    before, after, resumed = found["remixed"]
    rows = [row for batch in before + after for row in batch]
    assert (len(set(rows)), sum(row < 100 for row in rows)) == (120, 30 + 27)
    assert resumed == after[5:]


def test_batches_by_budget_keep_every_row(found):
    assert sorted(found["budget"]) == sorted(found["even budget"]) == [*range(40)]


def test_the_trainer_evaluates_no_row_that_fills_a_batch_by_budget(on_two):
    rows, refused = on_two["evaluated by budget"]
    assert rows == 10
    assert "rows_multiple=2" in refused


def test_gather_for_metrics_leaves_out_the_padding(found):
    assert found["metrics"] == steps(0, 3, size=21)


def test_accumulated_gradients_are_applied_at_the_last_batch(found):
    assert found["synced"] == [0, 0, 1, 0, 0, 1, 0, 1, *[0, 0, 1, 0, 1]]


@pytest.mark.parametrize("stateful", [True, False])
def test_resuming_by_state_or_by_skipping(found, stateful):
    assert found[f"stateful={stateful}"] == steps(11, 24)


@pytest.mark.parametrize("way", ["plain", "prepared"])
def test_the_trainer_resumes_in_any_epoch(found, way):
    assert found["trainer " + way] == [steps(start, 24) for start in (0, 5, 10)]


def test_the_trainer_resumes_with_accumulated_gradients(found):
    assert found["accumulated"] == [steps(0, 24), steps(10, 24)]


def test_the_trainer_takes_a_source_as_it_is(found):
    epochs = [found["source"][start : start + 8] for start in (0, 8, 16)]
    assert [sorted(row for batch in each for row in batch) for each in epochs] == [[*range(64)]] * 3


def test_the_trainer_refuses_a_dataset_of_batches(found):
    assert "get_train_dataloader()" in found["dataset"]


def test_the_trainer_refuses_a_mixture_as_a_dataset(found):
    assert "adapt(mixture" in found["mixture"]


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("same, prepared", [[0, 1, 2, 3]] * 2),
        ("the first process's, prepared", [[0, 1, 2, 3]] * 2),
        ("parts", [[0, 1, 4, 5], [2, 3, 6, 7]]),
        ("parts, prepared", [[0, 1, 4, 5], [2, 3, 6, 7]]),
    ],
)
def test_the_trainer_gets_each_row_of_a_stream_once(on_two, case, expected):
    assert on_two["streams"][case] == expected


@pytest.mark.parametrize(
    ("case", "advice"),
    [
        ("same", "divided=True"),
        ("same, said to be divided", "yield its own part"),
        ("overlapping", "divided=True"),
        ("overlapping, whole", "yield its own part"),
        ("unknown, prepared", "divided=True"),
    ],
)
def test_the_trainer_refuses_a_stream_that_could_lose_or_repeat_rows(on_two, case, advice):
    assert advice in on_two["streams"][case]


def test_accelerate_does_not_divide_a_distributed_samplers_rows_again(on_two):
    rows, ends = zip(*on_two["sampled"], strict=True)
    assert sorted(row for batch in rows for row in batch) == [*range(16)]
    assert ends == (False, False, False, True)


def test_eval_loss_weighs_a_batch_by_its_own_rows(found):
    for reported in found["weighed"]:
        assert reported == pytest.approx([sum(n * n for n in range(14)) / 14, 14])


def test_the_trainer_does_not_resume_on_other_data(found):
    seed, size, accumulated, afresh = found["changed"]
    assert "seed was '0'" in seed
    assert "examples was 64" in size
    assert "gradient_accumulation_steps was 1" in accumulated
    assert "ignore_data_skip=True" in seed
    assert afresh is None


@pytest.mark.parametrize("case", range(5), ids=["rows", "unprepared", "pad", "packed", "dataset"])
def test_the_trainer_scores_no_padding(found, case):
    reported, expected = found["scored"][case]
    assert reported == pytest.approx(expected, rel=1e-4)


def test_padding_with_float_labels_is_left_out_or_refused(found, on_two):
    if found is on_two:
        assert "a `_mask` argument" in found["regression"]
    else:
        assert found["regression"] == [1, 13]


def test_the_processes_of_one_replica_get_the_same_rows(on_two):
    assert on_two["replica"] == [rows * 2 for rows in steps(0, 8)]
    assert "Make it after init_process_group, the Accelerator" in on_two["before the mesh"]


def test_accelerate_divides_a_loader_that_was_made_before_it(found):
    assert found["too early"] == [row for rows in steps(0, 8) for row in rows]


def test_what_would_lose_rows_is_an_error_that_says_what_to_pass(on_two):
    dispatched, sharded, stateful = on_two["errors"]
    for error in (dispatched, sharded):
        assert "the DataLoader from get_torch_dataloader() itself" in error
    assert "process=Process.current()" in stateful
