"""Mixup and CutMix."""

from collections.abc import Sequence

import numpy as np

from feedline import core
from feedline.pipeline import MASK, BatchInfo, draws
from feedline.preprocessing._rows import as_leaf
from feedline.preprocessing._step import Columns, Step, as_key, built_in

_MOST_CHANNELS = 4


@built_in
def mixup(
    num_classes: int,
    mixup_alpha: float = 1.0,
    cutmix_alpha: float = 0.0,
    *,
    cutmix_minmax: Sequence[float] | None = None,
    prob: float = 1.0,
    switch_prob: float = 0.5,
    correct_lam: bool = True,
    label_smoothing: float = 0.1,
    multi_label: bool = False,
    channels_first: bool | None = None,
    key: str = "image",
    label_key: str = "label",
) -> Step:
    """Mixes pairs of images and their labels, as timm's `Mixup` does in its mode "pair".

    Rows 0 and 1 of the global batch are a pair, then 2 and 3, and so on, so each of several processes
    needs an even batch size. A row whose partner is masked or missing is not mixed. DeiT's recipe ends
    with `mixup(1000, 0.8, 1.0)`.

    Args:
        num_classes: The length of the float32 vector that replaces each label.
        mixup_alpha: Mixup blends the images, by a share drawn from Beta(alpha, alpha). 0 turns it off.
        cutmix_alpha: The same for CutMix, which exchanges a box with that share of the area.
        cutmix_minmax: If given, CutMix is on, and each side of its box is a share in this range.
        prob: The probability that a pair is mixed.
        switch_prob: The probability of CutMix, if both are on.
        correct_lam: Whether the labels are mixed by the area of the box after it is clipped.
        label_smoothing: The share of each label that is spread over all classes.
        multi_label: Whether the classes are independent, so that smoothing is towards 0.5.
        channels_first: Whether the channels come before the height and width. CutMix must be told
            unless just one of the first and last axes is short enough to be colours.
        key: The key of the images, which are floats of one size.
        label_key: The key of the labels: a class number, or a vector, for each row.
    """
    classes, keys = core.as_integer("num_classes", num_classes, 1), (as_key(key), as_key(label_key))
    for name, alpha in (("mixup_alpha", mixup_alpha), ("cutmix_alpha", cutmix_alpha)):
        core.as_number(name, alpha, 0)
    shares = {"prob": prob, "switch_prob": switch_prob, "label_smoothing": label_smoothing}
    for name, share in shares.items():
        core.as_number(name, share, 0, 1)
    core.check_choice("channels_first", channels_first, [True, False, None])
    if cutmix_minmax is not None:
        if np.shape(cutmix_minmax) != (2,) or not 0 <= cutmix_minmax[0] < cutmix_minmax[1] <= 1:
            raise core.ArgumentError(
                f"cutmix_minmax must be two increasing shares from 0 to 1, not {cutmix_minmax}."
            )
        cutmix_alpha = 1
    if not (mixup_alpha or cutmix_alpha):
        raise core.ArgumentError("mixup_alpha or cutmix_alpha must be above 0.")
    cut_chance = switch_prob if mixup_alpha and cutmix_alpha else float(not mixup_alpha)

    def box_of(lam: float, size: core.Array, u: core.Array) -> core.Array:
        """Returns the box's (top, left) and (bottom, right), given four uniform draws."""
        if cutmix_minmax is None:
            sides = (size * np.sqrt(1 - lam)).astype(int)
            corner = (u[:2] * size).astype(int) - sides // 2
        else:
            least, most = np.outer(cutmix_minmax, size).astype(int)
            sides = least + (u[2:] * (most - least)).astype(int)
            corner = (u[:2] * (size - sides + 1)).astype(int)
        return np.array([corner, corner + sides]).clip(0, size)

    def mixed(batch: Columns, info: BatchInfo) -> Columns:
        images, partners = batch[key], info.partners
        if not (isinstance(images, np.ndarray) and images.dtype.kind == "f" and images.ndim == 4):
            raise core.DataError(
                f"{key!r} must hold float images of one size, with an axis for the channels. Put "
                "mixup after the steps that resize and normalize them."
            )
        rows = np.arange(len(images))
        real = np.asarray(batch.get(MASK, rows >= 0), bool)
        targets = _vectors(label_key, batch[label_key], classes, real)
        targets = targets * (1 - label_smoothing) + label_smoothing / (
            2 if multi_label else classes
        )

        seeds = info.seeds[np.minimum(rows, partners)]
        u = np.stack([draws.uniform(use, seeds) for use in range(8)], axis=1)
        is_mixed = (partners != rows) & real & real[partners] & (u[:, 0] < prob)
        cuts = u[:, 1] < cut_chance
        lams = np.where(is_mixed, _beta(np.where(cuts, cutmix_alpha, mixup_alpha), *u.T[2:4]), 1)

        result = np.empty_like(images)
        result[~is_mixed] = images[~is_mixed]
        if cut_chance:
            are_planes = _are_planes(key, images) if channels_first is None else channels_first
            old, new = (x if are_planes else np.moveaxis(x, 3, 1) for x in (images, result))
            size = np.array(old.shape[2:])
        for row in np.flatnonzero(is_mixed & (rows < partners)):
            pair = slice(row, row + 2)
            if not cuts[row]:
                _blend(images[pair], lams[row], result[pair])
                continue
            (top, left), (bottom, right) = box_of(lams[row], size, u[row, 4:])
            result[pair] = images[pair]
            new[pair, :, top:bottom, left:right] = old[pair][::-1, :, top:bottom, left:right]
            if correct_lam or cutmix_minmax is not None:
                lams[pair] = 1 - (bottom - top) * (right - left) / size.prod()
        own = lams.astype(np.float32)[:, None]
        others = targets[np.where(is_mixed, partners, rows)]
        return batch | {key: result, label_key: targets * own + others * (1 - own)}

    return Step(keys, keys, mixed, optional=(MASK,), is_random=True, hides_moves=True)


def _beta(alpha: core.Array, u: core.Array, v: core.Array) -> core.Array:
    """Returns draws from Beta(alpha, alpha), by way of Student's t and Bailey's polar method."""
    with np.errstate(over="ignore"):
        t = np.sqrt((1 - u) ** (-1 / alpha) - 1) * np.cos(2 * np.pi * v)
    # Rounded, because the last bits of these functions depend on the processor.
    lams: core.Array = np.rint((1 + np.sin(np.arctan(t))) * 2**19) / 2**20
    return lams


def _blend(pair: core.Array, lam: float, out: core.Array) -> None:
    """Gives each of two images `lam` of itself and the rest of the other, with no temporary."""
    change = np.subtract(pair[1], pair[0], out=out[1])
    change *= float(1 - lam)
    np.add(pair[0], change, out=out[0])
    np.subtract(pair[1], change, out=out[1])


def _are_planes(key: str, images: core.Array) -> bool:
    first, last = (side <= _MOST_CHANNELS for side in images.shape[1::2])
    if first == last:
        raise core.ArgumentError(
            f"The images of {key!r} have the shape {images.shape[1:]}, which does not show where "
            "their channels are. Pass channels_first=True or False."
        )
    return bool(first)


def _vectors(key: str, labels: core.Array, classes: int, real: core.Array) -> core.Array:
    """Returns labels as float32 vectors. Those of rows that are not `real` may be out of range."""
    labels = as_leaf(key, labels)
    if labels.shape[1:] == (classes,) and labels.dtype.kind in "biuf":
        return np.asarray(labels, np.float32)
    if labels.shape[1:] not in ((), (1,)) or labels.dtype.kind not in "biu":
        raise core.DataError(
            f"{key!r} must have an integer or {classes} numbers for each row, but is {labels.dtype} "
            f"of the shape {labels.shape[1:]}."
        )
    vectors: core.Array = labels.reshape(-1, 1) == np.arange(classes)
    if (wrong := labels[real & ~vectors.any(axis=1)]).size:
        raise core.DataError(f"{key!r} has the label {wrong[0]}, and num_classes is {classes}.")
    return vectors.astype(np.float32)
