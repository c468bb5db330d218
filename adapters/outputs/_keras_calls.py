"""Suits a Loader to the `fit`, `evaluate` or `predict` that reads it. Keras tells a dataset nothing."""

import re
import sys
import traceback
from collections.abc import Callable
from typing import Any

from feedline import core, pipeline
from feedline.adapters._base import AdapterBase


def reading(adapter: AdapterBase) -> tuple[str | None, dict[str, Any]]:
    """Returns the name and the variables of the Model's method that was given this adapter's dataset."""
    for top in sys._current_frames().values():  # tf.data reads on threads of its own.
        for frame, _ in traceback.walk_stack(top):
            method, module = frame.f_code.co_name, frame.f_globals.get("__name__", "")
            if method in ("fit", "evaluate", "predict") and module.startswith("keras."):
                variables = dict(frame.f_locals)
                if getattr(variables.get("x"), "_adapter", None) is adapter:
                    return method, variables
    return None, {}


def steps_of_epoch(loader: pipeline.Loader, steps: int | None, model: Any) -> int:
    """Returns how many batches an epoch of `steps` takes, and raises if that does not give a position."""
    if not steps:
        raise core.ArgumentError("These batches never end, so fit needs steps_per_epoch.")
    if loader.epochs is not None and steps != len(loader):
        raise core.ArgumentError(
            f"An epoch of fit has {steps} steps, and a pass of the Loader has {len(loader)}, so it "
            "cannot be resumed. Leave steps_per_epoch out, or give the Loader epochs=None."
        )
    # With endless data, Keras rounds an epoch up to a multiple of steps_per_execution.
    group: int = model.steps_per_execution if loader.epochs is None else 1
    return -(-steps // group) * group


def follow_initial_epoch(loader: pipeline.Loader, fit: dict[str, Any]) -> None:
    """Moves a Loader that is still at its start to the epoch at which `fit` begins."""
    epoch = fit.get("epoch")
    if epoch and epoch == fit["initial_epoch"] and not iter(loader).step:
        steps = fit["steps_per_epoch"] or (loader.epochs and len(loader))
        loader.seek(epoch * steps_of_epoch(loader, steps, fit["self"]))


def weight_scale(
    loader: pipeline.Loader, method: str | None, variables: dict[str, Any]
) -> Callable[[int], float]:
    """Returns each step's factor for the weights, where Keras gets padded rows with the weight 0.

    Keras divides a batch's loss by all of its rows. Training needs the mean over the real rows of each
    batch. An evaluation averages batches that it takes to be equally large, so all get one factor.
    """
    schedule = loader._steps.schedule
    if method and (fault := _counts_padding(method, variables["self"])):
        raise core.ArgumentError(
            "Processes or devices need equal shares of a batch, so Keras gets the rows that pad it, "
            f"with the weight 0. But {fault}. Without max_tokens, you can also use "
            f"remainder='drop', or a global batch size that divides {schedule.size}."
        )

    def factor(steps: range) -> float:
        spans = [*map(schedule.global_span, steps)]
        return sum(map(schedule.share, spans)) * loader.process.count / sum(map(len, spans))

    steps = schedule.steps_per_epoch
    if method == "evaluate" and steps and not (variables["steps"] or 0) % steps:
        whole = factor(range(steps))
        return lambda _: whole
    return lambda step: factor(range(step, step + 1))


def _counts_padding(method: str, model: Any) -> str | None:
    """Returns what would count rows whose weight is 0, and how to avoid that."""
    if method == "predict":
        return "predict would return them: give it process=Process(0, 1) and no distribution"
    # The public get_compile_config() fails in a fit on JAX, which has taken the optimizer's values.
    keras, config = sys.modules["keras"], model._compile_config.config
    if config["metrics"]:
        return "`metrics` ignore weights: compile with `weighted_metrics`"
    if re.search("(?i)(true|false)_?(posi|nega)tives", str(config["weighted_metrics"])):
        return "a count of true or false cases would be scaled: use Precision or Recall"
    reductions = {getattr(loss, "reduction", "mean") for loss in keras.tree.flatten(model.loss)}
    if reductions - {"mean", "sum_over_batch_size"}:
        return "the loss is not a mean over rows: use its default reduction"
    trained = {each.path.rpartition("/")[0] + "/moving_mean" for each in model.trainable_weights}
    if method == "fit" and any(each.path in trained for each in model.non_trainable_weights):
        return "BatchNormalization ignores weights: train with epochs=None and remainder='keep'"
    return None
