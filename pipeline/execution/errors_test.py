"""An error says where it arose, and a damaged row can be masked wherever it is found."""

import numpy as np
import pytest

from feedline import core
from feedline.pipeline import Loader, Map, Subset, per_example
from feedline.tools.testing import Numbers, ids_of

each_way = pytest.mark.parametrize(
    "way", [{"threads": 0}, {"threads": 2}, {"workers": 1}], ids=["inline", "threads", "workers"]
)
PLACES = ["transform", "per_example", "map"]


def failing(place, kind, bad, size=12, **options):
    def check(batch, _=None):
        if np.isin(batch["id"], bad).any():
            raise kind("this row")
        return batch

    source = Subset(Numbers(size), range(size))
    if place == "map":
        return Loader(Map(source, check), 4, **options)
    return Loader(
        source, 4, transform=check if place == "transform" else per_example(check), **options
    )


@each_way
@pytest.mark.parametrize("place", PLACES)
def test_an_error_is_itself_with_the_step_and_the_indices(place, way):
    with pytest.raises(KeyError, match="this row") as caught:
        list(failing(place, KeyError, [6], **way))
    notes = "\n".join(caught.value.__notes__)
    assert "step 1, from the indices [4, 5, 6, 7]" in notes
    assert ("had the index 6" in notes) == (place == "per_example")


@each_way
@pytest.mark.parametrize("place", PLACES)
def test_a_stop_iteration_never_ends_a_pass_silently(place, way):
    with pytest.raises(RuntimeError, match="raised StopIteration at step 1") as caught:
        list(failing(place, StopIteration, [6], **way))
    assert "[4, 5, 6, 7]" in caught.value.__notes__[0]
    assert "workers" in way or isinstance(caught.value.__cause__, StopIteration)


@each_way
@pytest.mark.parametrize("place", PLACES)
def test_damaged_rows_are_masked_and_counted(place, way):
    bad = [1, 4, 5, 6, 7, 11]
    loader = failing(place, core.DamagedDataError, bad, skip_damaged=True, **way)
    found = list(loader)
    assert [len(batch["id"]) for batch in found] == [4, 4, 4]
    assert (ids_of(found), loader.skipped) == ([0, 2, 3, 8, 9, 10], 6)


@pytest.mark.parametrize("place", PLACES)
def test_a_damaged_row_is_named(place):
    with pytest.raises(core.DamagedDataError, match=r"indices are \[6\], in .*skip_damaged=True"):
        list(failing(place, core.DamagedDataError, [6]))


def test_only_damage_is_skipped():
    with pytest.raises(core.FileChangedError):
        list(failing("transform", core.FileChangedError, [6], skip_damaged=True))


def test_the_other_rows_keep_their_seeds():
    def seeds(batch, info):
        if skip and 5 in info.indices:
            raise core.DamagedDataError
        return {"seed": info.seeds}

    skip = False
    whole = Loader(Numbers(8), 8, transform=seeds).batch_at(0)["seed"]
    skip = True
    found = Loader(Numbers(8), 8, transform=seeds, skip_damaged=True).batch_at(0)["seed"]
    assert found.tolist() == np.where(np.arange(8) == 5, 0, whole).tolist()


def test_an_output_array_that_is_reused_is_an_error_if_batches_are_made_ahead():
    out, constant = np.zeros(2, np.int64), np.ones(2)

    def reusing(batch):
        return {"constant": constant, "id": np.add(batch["id"], 0, out=out)[:]}

    with pytest.raises(core.ArgumentError, match="'id' of each batch into the same array"):
        list(Loader(Numbers(8), 2, transform=reusing, threads=1))
    unprefetched = Loader(Numbers(4), 2, transform=reusing, threads=0)
    assert [batch["id"].tolist() for batch in unprefetched] == [[0, 1], [2, 3]]
