"""Keeps Hugging Face's Trainer from scoring padding, misweighing losses and resuming on other data."""

import functools
import inspect
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline import core, pipeline
from feedline.core import batches, callers, padding

# Stored checkpoints have the Loader's identity under this name, among the callbacks' states.
_SAVED_AS = "feedline"


def reading() -> Any:
    """Returns the Trainer that is asking for batches, or None if none is, or only a callback of one."""
    in_callback = callers.nearest("CallbackHandler", "transformers.trainer_callback")
    return None if in_callback else callers.nearest("Trainer", "transformers.trainer")


def trains_on(trainer: Any, dataset: Any) -> bool:
    """Whether this is the dataset inside the Trainer's training DataLoader."""
    return _reads(trainer.callback_handler.train_dataloader, dataset)


def _reads(wrapper: Any, dataset: Any) -> bool:
    while wrapper is not None and wrapper is not dataset:
        wrapper = getattr(wrapper, "dataset", None)
    return wrapper is not None


def takes_mask(trainer: Any) -> bool:
    """Whether the model's `forward`, or a `compute_loss` of the user's, can take a `_mask`."""
    parameters = inspect.signature(
        trainer.accelerator.unwrap_model(trainer.model).forward
    ).parameters
    any_name = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    own_loss = not type(trainer).compute_loss.__module__.startswith("transformers.")
    return pipeline.MASK in parameters or any_name or own_loss


def weigh_losses_by_rows(trainer: Any, dataset: Any) -> None:
    """Makes an evaluation on `dataset` weigh each batch's loss by the batch's own number of rows.

    The Trainer takes the mean of each `loss.repeat(args.eval_batch_size)`, whatever the batches' sizes.
    """
    if _reads(trainer.callback_handler.eval_dataloader, dataset):
        step = trainer.prediction_step
        step = step.args[0] if getattr(step, "func", None) is _weighed_step else step
        trainer.prediction_step = functools.partial(_weighed_step, step, trainer, dataset)


def _weighed_step(
    step: Any, trainer: Any, dataset: Any, model: Any, inputs: Any, *rest: Any, **options: Any
) -> Any:
    rows = sys.modules["transformers.trainer_pt_utils"].find_batch_size(inputs)
    loss, *outputs = step(model, inputs, *rest, **options)
    if loss is not None and rows and _reads(trainer.callback_handler.eval_dataloader, dataset):
        repeated, loss = loss.repeat(rows), loss.detach()
        loss.repeat = lambda _: repeated
    return loss, *outputs


def check_resumed(trainer: Any, dataset: Any) -> None:
    """Records the training data in the Trainer's checkpoints, and raises if it resumes on other data."""
    if not trains_on(trainer, dataset):
        return
    states, group = trainer.state.stateful_callbacks, trainer.args.gradient_accumulation_steps
    if (saved := states.get(_SAVED_AS)) and not trainer.args.ignore_data_skip:
        try:
            dataset.loader._resume_with_trainer(saved)
            if saved["accumulated"] != group:
                raise core.ArgumentError(f"gradient_accumulation_steps was {saved['accumulated']}.")
        except core.ArgumentError as error:
            raise core.ArgumentError(
                f"The Trainer cannot find its place in the data from this checkpoint. {error} To "
                "keep the model and the optimizer, and start an epoch afresh, set "
                "ignore_data_skip=True."
            ) from None
    states[_SAVED_AS] = {**dataset.loader.state_dict(0), "accumulated": group}


def scored_by_process(trainer: Any, steps: Iterator[Any]) -> Iterator[Any]:
    """Yields the batches of a pass on several processes, the last of which is padded.

    An evaluation weighs each process's loss by its real rows. So in that batch, the loss must be
    the mean over the process's own labels, and not its share of the mean over all processes.
    """
    shared, state = trainer.args.average_tokens_across_devices, trainer.accelerator.gradient_state
    try:
        for batch in steps:
            if state.end_of_dataloader and not trainer.model.training:
                trainer.args.average_tokens_across_devices = False
            yield batch
    finally:
        trainer.args.average_tokens_across_devices = shared


def with_padding_ignored(trainer: Any, unpadded: core.Batch, batch: core.Batch, pads: bool) -> Any:
    """Returns `batch` with `labels` that the loss ignores wherever they are padding.

    Args:
        trainer: The Trainer.
        unpadded: The batch before the adapter's `pad` option made its rows equally long.
        batch: The batch.
        pads: Whether some process will get padded rows. If the loss cannot ignore them, all the
            processes must raise together.
    """
    if not isinstance(batch, dict):
        return batch
    labels, mask = batch.get("labels"), padding.padding_mask(batch)
    if type(labels) is not np.ndarray or labels.dtype.kind != "i":
        labels = None
    if pads or mask is not None:
        model = trainer.accelerator.unwrap_model(trainer.model)
        names = batch.keys() & trainer.label_names
        scores = model.training or names or trainer.can_return_loss
        if pipeline.MASK in inspect.signature(model.forward).parameters:
            mask = None
        elif scores and (labels is None or names - {"labels"}):
            raise core.ArgumentError(
                "The Trainer would score the rows whose `_mask` is false, since only integer "
                "`labels` can be marked as ignored. Give the model's forward a `_mask` argument and "
                "weigh its loss by that, or use remainder='drop'."
            )
    if labels is None:
        return batch
    real = np.ones(labels.shape, bool)
    if mask is not None:
        real[~mask] = False
    if labels.ndim > 1 and unpadded["labels"].shape != labels.shape:
        lengths = batches.uniform_rows(unpadded["labels"]).row_lengths()
        real[np.arange(labels.shape[1]) >= lengths[:, None]] = False
    for name, segments in batch.items():  # Packed adds both leaves, and its segment 0 is padding.
        packed = name.endswith("_segment_ids") and name.replace("segment_ids", "positions") in batch
        if packed and segments.shape == labels.shape:
            real &= segments != 0
    ignored = np.where(real, labels, padding.IGNORED_LABEL)
    return batch if real.all() else {**batch, "labels": ignored}
