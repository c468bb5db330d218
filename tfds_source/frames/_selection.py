"""Turns a selection of a DataSource's episodes into a DataSource, whose shards Frames reads."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from feedline import core, pipeline
from feedline.tfds_source._source import DataSource


def as_data_source(source: Any) -> Any:
    """Returns a DataSource with the rows of any `Subset` or `Filter` of one. Others stay as they are."""
    whole, rows = source, np.arange(len(source))
    while type(whole) in (pipeline.Subset, pipeline.Filter):
        whole, rows = core.unwrapped(whole.parts[0]), whole.locate(rows)
    if whole is source or not isinstance(whole, DataSource):
        return source
    files, numbers = whole._segments.locate(rows)
    starts = np.flatnonzero(np.diff(files, prepend=-1) | (np.diff(numbers, prepend=-2) != 1))
    shards = {each.filename: each for each in whole._split_info.file_instructions}
    runs = tuple(
        shards[whole._paths[files[start]]]._replace(skip=int(numbers[start]), take=stop - start)
        for start, stop in itertools.pairwise([*starts.tolist(), len(rows)])
    )
    return whole._part(dataclasses.replace(whole._split_info, file_instructions=runs))
