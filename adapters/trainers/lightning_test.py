"""Lightning's Trainer and Fabric get each row once an epoch, and resume exactly."""

import json

import lightning
import pytest
import torch

from feedline.adapters import adapt
from feedline.pipeline import Loader
from feedline.tools.testing import Numbers, ids_of, processes

pytestmark = pytest.mark.filterwarnings("error:This shuffled pass")

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen, self.checked = torch.nn.Parameter(torch.ones(())), [], []

    def training_step(self, batch, _):
        self.seen.append(batch["id"].tolist())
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


def fit(data, folder, *, resume=None, validation=None, save=None, **options):
    model = Recorder()
    saver = lightning.pytorch.callbacks.ModelCheckpoint(
        folder, "{step}", save_top_k=-1, **save or {}
    )
    trainer = lightning.Trainer(accelerator="cpu", callbacks=[saver], **QUIET, **options)
    path = resume and folder / f"step={resume}.ckpt"
    trainer.fit(model, adapt(data).get_torch_dataloader(), validation, ckpt_path=path)
    return model


def test_short_epochs_each_have_a_new_shuffle(tmp_path):
    seen = fit(loader(400), tmp_path, max_epochs=20, limit_train_batches=0.25).seen
    assert seen == steps([100 * epoch + n for epoch in range(20) for n in range(25)], size=400)
    assert len({row for batch in seen for row in batch}) > 390


@pytest.mark.parametrize("validates", [False, True])
@pytest.mark.parametrize("limit", [10, 5, 2])
@pytest.mark.parametrize("epoch", [1, 2])
def test_resuming_from_the_end_of_an_epoch(tmp_path, epoch, limit, validates):
    def run(**options):
        validation = adapt(Numbers(6), batch_size=4).get_torch_dataloader() if validates else None
        options |= {"max_epochs": 4, "limit_train_batches": limit, "num_sanity_val_steps": 0}
        return fit(loader(), tmp_path, validation=validation, **options)

    whole, resumed = run(), run(resume=epoch * limit)
    assert whole.seen == steps(10 * number + n for number in range(4) for n in range(limit))
    assert resumed.seen == whole.seen[epoch * limit :]
    assert whole.checked == list(range(6)) * 4 * validates


@pytest.mark.parametrize("step", [3, 10, 17, 20])
@pytest.mark.parametrize("options", [{}, {"epochs": None}], ids=["finite", "endless"])
def test_resuming_from_any_step(tmp_path, step, options):
    common = {"max_epochs": 3, "limit_train_batches": 10, "save": {"every_n_train_steps": 1}}
    assert fit(loader(**options), tmp_path, **common).seen == steps(range(30))
    assert fit(loader(**options), tmp_path, resume=step, **common).seen == steps(range(step, 30))


def test_a_stream_can_be_checkpointed_and_hears_of_each_epoch(tmp_path):
    sampler = torch.utils.data.DistributedSampler(Numbers(12), 1, 0)
    stream = torch.utils.data.DataLoader(Numbers(12), 12, sampler=sampler)
    seen = fit(stream, tmp_path, max_epochs=3).seen
    assert [sorted(rows) for rows in seen] == [list(range(12))] * 3
    assert len(set(map(tuple, seen))) == len(list(tmp_path.iterdir())) == 3


def test_predict_gets_every_row():
    trainer = lightning.Trainer(accelerator="cpu", enable_checkpointing=False, **QUIET)
    found = trainer.predict(Recorder(), adapt(Numbers(9), batch_size=4).get_torch_dataloader())
    assert torch.cat(found).tolist() == list(range(9))


def test_fabric_counts_epochs_from_zero_and_does_not_undo_a_resume():
    batches = adapt(loader()).get_torch_dataloader()
    wrapped = lightning.Fabric(accelerator="cpu").setup_dataloaders(batches)
    batches.load_state_dict(batches.state_dict(step=23))
    assert [batch["id"].tolist() for _ in range(2) for batch in wrapped] == steps(range(23, 40))


DISTRIBUTED = """
    import json, os, sys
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
            return too_early if self.early else batches()

        def training_step(self, batch, _):
            self.seen[self.current_epoch] += batch["id"].tolist()
            return self.weight * 2

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    too_early = batches()
    for early in (False, True):
        model = Model()
        model.early = early
        options = {"accelerator": "cpu", "devices": 2, "strategy": "ddp", "barebones": True}
        try:
            lightning.Trainer(max_epochs=2, **options).fit(model)
            print(json.dumps(model.seen))
        except ValueError as error:
            print(json.dumps(str(error)))
    os._exit(sys.stdout.flush() or 0)
"""


def test_two_processes_share_the_rows_or_are_told_how_to():
    (first, error), (second, _) = (
        map(json.loads, output.splitlines()[-2:]) for output in processes(DISTRIBUTED, 2)
    )
    assert [sorted(a + b) for a, b in zip(first, second, strict=True)] == [list(range(64))] * 2
    assert first[0] != first[1]
    assert "train_dataloader(), with process=Process.current()" in error
