"""Lightning's Trainer and Fabric get each row once an epoch, and resume exactly."""

import json

import lightning
import pytest
import torch

from feedline import core
from feedline.adapters import adapt
from feedline.core import nest
from feedline.pipeline import Loader, Mixture
from feedline.tools.testing import Numbers, ids_of, processes

pytestmark = pytest.mark.filterwarnings("error:This shuffled pass")

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen, self.checked = torch.nn.Parameter(torch.ones(())), [], []

    def training_step(self, batch, _):
        self.seen.append((batch[-1] if isinstance(batch, tuple) else batch)["id"].tolist())
        return self.weight * 2

    def validation_step(self, batch, _):
        self.checked += batch["id"].tolist()

    def predict_step(self, batch, _):
        return batch["id"]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def loader(size=40, **options):
    return Loader(Numbers(size), 4, shuffle=True, **options)


def steps(numbers, **options):
    return [ids_of([loader(**options).batch_at(step)]) for step in numbers]


def fit(data, folder, *, resume=None, validation=None, save=None, kind=Recorder, **options):
    model = kind()
    model.train_dataloader = lambda: nest.map_leaves(
        lambda each: adapt(each).get_torch_dataloader(), data()
    )
    saver = lightning.pytorch.callbacks.ModelCheckpoint(
        folder, "{step}", save_top_k=-1, **save or {}
    )
    trainer = lightning.Trainer(accelerator="cpu", callbacks=[saver], **QUIET, **options)
    path = resume and folder / f"step={resume}.ckpt"
    trainer.fit(model, val_dataloaders=validation, ckpt_path=path)
    return model


def test_short_epochs_each_have_a_new_shuffle(tmp_path):
    seen = fit(lambda: loader(400), tmp_path, max_epochs=20, limit_train_batches=0.25).seen
    assert seen == steps([100 * epoch + n for epoch in range(20) for n in range(25)], size=400)
    assert len({row for batch in seen for row in batch}) > 390


@pytest.mark.filterwarnings("ignore:You requested to overfit")
@pytest.mark.parametrize("epochs", [1, None])
@pytest.mark.parametrize("count", [1, 5, 10])
def test_overfitting_sees_the_same_batches_in_each_epoch(tmp_path, count, epochs):
    seen = fit(lambda: loader(epochs=epochs), tmp_path, max_epochs=3, overfit_batches=count).seen
    assert seen == 3 * steps(range(count), epochs=epochs)


def test_the_devices_of_a_trainer_share_the_host(tmp_path, monkeypatch):
    class Counting(Recorder):
        def training_step(self, batch, _):
            with monkeypatch.context() as patch:
                patch.setattr(lightning.Trainer, "num_devices", 8)
                self.seen.append(core.ranks_on_host())

    assert fit(loader, tmp_path, kind=Counting, max_steps=1).seen == [8]


@pytest.mark.parametrize("validates", [False, True])
@pytest.mark.parametrize("limit", [10, 5, 2])
@pytest.mark.parametrize("epoch", [1, 2])
def test_resuming_from_the_end_of_an_epoch(tmp_path, epoch, limit, validates):
    def run(**options):
        validation = adapt(Numbers(6), batch_size=4).get_torch_dataloader() if validates else None
        options |= {"max_epochs": 4, "limit_train_batches": limit, "num_sanity_val_steps": 0}
        return fit(loader, tmp_path, validation=validation, **options)

    whole, resumed = run(), run(resume=epoch * limit)
    assert whole.seen == steps(10 * number + n for number in range(4) for n in range(limit))
    assert resumed.seen == whole.seen[epoch * limit :]
    assert whole.checked == list(range(6)) * 4 * validates


class Estimating(Recorder):
    """This makes Lightning open the data before it has loaded the checkpoint."""

    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches
        return super().configure_optimizers()


def endless():
    return loader(epochs=None)


EVERY_STEP = {"every_n_train_steps": 1}


@pytest.mark.parametrize("step", [3, 10, 17, 20])
@pytest.mark.parametrize("data", [loader, endless])
@pytest.mark.parametrize("kind", [Recorder, Estimating])
def test_resuming_from_any_step(tmp_path, step, data, kind):
    common = {"max_epochs": 3, "limit_train_batches": 10, "save": EVERY_STEP, "kind": kind}
    assert fit(data, tmp_path, **common).seen == steps(range(30))
    assert fit(data, tmp_path, resume=step, **common).seen == steps(range(step, 30))


@pytest.mark.parametrize("step", [13, 20])
def test_a_remixed_run_goes_on_and_is_resumed(tmp_path, step):
    def mixed(weight, state=None):
        mixture = Mixture({"a": Numbers(99), "b": Numbers(99, 100)}, {"a": weight, "b": 1})
        made = Loader(mixture, 4, shuffle=True, epochs=None)
        if state:
            made.load_state_dict(state, remix=True)
        return made

    common = {"max_epochs": 3, "limit_train_batches": 10, "save": EVERY_STEP}
    fit(lambda: mixed(3), tmp_path, **common | {"max_steps": 7})
    remixed = mixed(0.5, mixed(3).state_dict(7))
    expected = [ids_of([remixed.batch_at(n)]) for n in range(7, 30)]
    assert fit(lambda: remixed, tmp_path, resume=7, **common).seen == expected
    assert fit(lambda: mixed(0.5), tmp_path, resume=step, **common).seen == expected[step - 7 :]


def test_reading_before_the_checkpoint_is_loaded_is_refused(tmp_path):
    common = {"max_steps": 9, "max_epochs": 1, "save": EVERY_STEP, "kind": Estimating}
    assert fit(endless, tmp_path, **common).seen == steps(range(9))
    with pytest.raises(ValueError, match="limit_train_batches"):
        fit(endless, tmp_path, resume=5, **common)


@pytest.mark.parametrize("save", [None, EVERY_STEP])
def test_endless_batches_are_not_resumed_with_another_seed(tmp_path, save):
    common = {"max_epochs": 2, "limit_train_batches": 4, "save": save}
    fit(endless, tmp_path, **common)
    with pytest.raises(ValueError, match="seed was"):
        fit(lambda: loader(epochs=None, seed=1), tmp_path, resume=4, **common)


@pytest.mark.parametrize("reload", [0, 1])
@pytest.mark.parametrize("data", [loader, endless])
def test_a_new_loader_that_gets_no_state_goes_on(tmp_path, data, reload):
    common = {
        "max_epochs": 3,
        "limit_train_batches": 10,
        "reload_dataloaders_every_n_epochs": reload,
    }
    assert fit(data, tmp_path, **common).seen == steps(range(30))
    assert fit(data, tmp_path, resume=10, **common).seen == steps(range(10, 30))


@pytest.mark.parametrize("save", [None, EVERY_STEP])
@pytest.mark.parametrize("data", [loader, endless])
def test_going_on_after_max_steps(tmp_path, data, save):
    seen = fit(data, tmp_path, max_steps=13, save=save).seen
    assert seen + fit(data, tmp_path, max_steps=35, save=save, resume=13).seen == steps(range(35))


@pytest.mark.parametrize(("step", "save"), [(5, EVERY_STEP), (10, EVERY_STEP), (10, None)])
def test_a_shorter_loader_that_cycles_beside_another(tmp_path, step, save):
    common = {
        "data": lambda: (loader(), loader(12)),
        "folder": tmp_path,
        "max_epochs": 3,
        "save": save,
    }
    whole = fit(**common).seen
    assert whole == steps([12 * epoch + n for epoch in range(3) for n in range(10)], size=12)
    assert fit(resume=step, **common).seen == whole[step:]


def test_a_loader_that_a_hook_reads_gives_a_whole_pass(tmp_path):
    class Reading(Recorder):
        def on_train_batch_end(self, *_):
            self.checked.append(len(list(adapt(loader()).get_torch_dataloader())))

    assert fit(loader, tmp_path, max_steps=3, kind=Reading).checked == [10] * 3


def test_a_stream_can_be_checkpointed_and_hears_of_each_epoch(tmp_path):
    sampler = torch.utils.data.DistributedSampler(Numbers(12), 1, 0)
    stream = torch.utils.data.DataLoader(Numbers(12), 12, sampler=sampler)
    seen = fit(lambda: stream, tmp_path, max_epochs=3).seen
    assert [sorted(rows) for rows in seen] == [list(range(12))] * 3
    assert len(set(map(tuple, seen))) == len(list(tmp_path.iterdir())) == 3


def test_predict_gets_every_row():
    trainer = lightning.Trainer(accelerator="cpu", enable_checkpointing=False, **QUIET)
    found = trainer.predict(Recorder(), adapt(Numbers(9), batch_size=4).get_torch_dataloader())
    assert torch.cat(found).tolist() == list(range(9))


def test_under_fabric_a_resume_and_a_peek_lose_nothing():
    batches = adapt(loader()).get_torch_dataloader()
    wrapped = lightning.Fabric(accelerator="cpu").setup_dataloaders(batches)
    batches.load_state_dict(batches.state_dict(step=23))
    next(iter(wrapped))
    assert [batch["id"].tolist() for _ in range(2) for batch in wrapped] == steps(range(23, 40))


DISTRIBUTED = """
    import json, os, sys, traceback
    index, address = sys.argv[1], sys.argv[2].split(",")[0]
    host, port = address.split(":")
    os.environ.update(MASTER_ADDR=host, MASTER_PORT=port, LOCAL_RANK=index, WORLD_SIZE="2")
    import lightning, torch
    from feedline.adapters import adapt
    from feedline.pipeline import Process
    from feedline.tools.testing import Numbers

    def batches():
        data = adapt(Numbers(64), batch_size=4, shuffle=True, process=Process.current())
        return data.get_torch_dataloader()

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(())), [[], []]

        def train_dataloader(self):
            return self.early or batches()

        def training_step(self, batch, _):
            self.seen[self.current_epoch] += batch["id"].tolist()
            return self.weight * 2

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    too_early = batches()
    for early in (None, too_early, torch.utils.data.DataLoader(too_early.dataset, None)):
        model = Model()
        model.early = early
        options = {"accelerator": "cpu", "devices": 2, "strategy": "ddp", "barebones": True}
        try:
            lightning.Trainer(max_epochs=2, **options).fit(model)
            print(json.dumps(model.seen))
        except Exception:
            print(json.dumps(traceback.format_exc()))

    for ids in (0, int(index)):
        model = Model()
        model.early = adapt([{"id": torch.tensor([ids])}] * 2, divided=True).get_torch_dataloader()
        try:
            lightning.Trainer(max_epochs=2, **options).fit(model)
            print(json.dumps(model.seen))
        except ValueError as error:
            print(json.dumps(str(error)))

    class Split(Model):
        early = None

        def configure_model(self):
            pass

    for sizes in ((1, 2), (2, 1)):
        model, strategy = Split(), lightning.pytorch.strategies.ModelParallelStrategy(*sizes)
        lightning.Trainer(max_epochs=2, **options | {"strategy": strategy}).fit(model)
        print(json.dumps(model.seen))
    strategy = lightning.fabric.strategies.ModelParallelStrategy(lambda model, _: model, 1, 2)
    fabric = lightning.Fabric(accelerator="cpu", devices=2, strategy=strategy)
    fabric.launch()
    print(json.dumps([row for batch in fabric.setup_dataloaders(batches()) for row in batch["id"].tolist()]))
    os._exit(sys.stdout.flush() or 0)
"""


@pytest.fixture(scope="module")
def on_two():
    return [[*map(json.loads, out.splitlines()[-8:])] for out in processes(DISTRIBUTED, 2)]


def test_the_processes_of_one_replica_get_the_same_rows(on_two):
    (split, whole, fabric), (other_split, other_whole, other_fabric) = (each[5:] for each in on_two)
    assert split == other_split
    assert fabric == other_fabric == split[0]
    assert sorted(fabric) == sorted(whole[0] + other_whole[0]) == list(range(64))


def test_a_stream_that_is_the_same_on_every_process_is_refused(on_two):
    for index, (same, own) in enumerate(each[3:5] for each in on_two):
        assert "yield its own part" in same
        assert own == [[index] * 2] * 2


def test_two_processes_share_the_rows_or_are_told_how_to(on_two):
    (first, *errors), (second, *_) = (each[:3] for each in on_two)
    assert [sorted(a + b) for a, b in zip(first, second, strict=True)] == [list(range(64))] * 2
    assert first[0] != first[1]
    assert ["train_dataloader(), with process=Process.current()" in e for e in errors] == [True] * 2
