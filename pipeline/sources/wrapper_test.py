"""What a user's wrapper inherits when it moves rows or changes batches."""

import numpy as np
import pytest

from feedline import core
from feedline.core import batches
from feedline.pipeline import Loader, Map, Mixture, Wrapper, Zip, materialize
from feedline.tools.testing.documents import Documents


class Rolled(Wrapper):
    def __init__(self, source, shift):
        super().__init__(source)
        self.shift = shift

    def locate(self, indices):
        return (indices + self.shift) % len(self)


class Padded(Wrapper):
    def finish(self, batch, rows):
        return batch["tokens"].to_dense()


def test_moved_rows_have_their_own_fingerprint_and_no_shards():
    source = Documents([1] * 10, [4, 6])
    state = Loader(Rolled(source, 1), 2).state_dict()
    Loader(Rolled(source, 1), 2).load_state_dict(state)
    with pytest.raises(core.FeedlineError, match="fingerprint|other data"):
        Loader(Rolled(source, 2), 2).load_state_dict(state)
    assert (Rolled(source, 1).shard_sizes, Padded(source).shard_sizes) == (None, [4, 6])


def test_moving_the_rows_of_a_mixture_is_refused():
    mixture = Mixture({"a": Documents([1] * 5), "b": Documents([2] * 5)}, {"a": 9, "b": 1})
    with pytest.raises(core.ArgumentError, match="Rolled cannot take a Mixture"):
        Loader(Rolled(mixture, 5), 2, epochs=None).batch_at(0)


def test_a_wrapper_that_pads_gets_one_batch_at_a_time():
    widths = [batch.shape[1] for batch in Loader(Padded(Documents(np.arange(400))), 2)]
    assert widths == [*range(1, 400, 2)]


class Photos(core.IndexableSource):
    fingerprint = "photos"
    spec = {"jpg": core.Spec(object, meaning="image", orient=True), "id": core.Spec(int)}

    def __len__(self):
        return 200

    def read(self, indices):
        return {
            "jpg": core.object_array([b"%d" % i for i in indices]),
            "id": np.array(indices, int),
        }


class Rereading(Wrapper):
    def read(self, indices):
        return self.parts[0].read(indices)


class Subclass(Photos):
    def read(self, indices):
        return super().read(indices) | {"extra": np.zeros(len(indices))}


@pytest.mark.parametrize(
    "wrap",
    [
        Rereading,
        lambda s: materialize(Rereading(s)),
        lambda _: Subclass(),
        lambda _: materialize(Subclass()),
        lambda s: Map(s, lambda b: {"jpg": b["jpg"].copy()}),
        lambda s: Map(Zip({"a": s}), lambda b: {"jpg": b["a"]["jpg"][::-1]}),
        lambda s: Mixture({"a": s, "b": Rolled(s, 1)}),
        lambda s: materialize(s, lambda b: batches.take(b, b["id"] > 150)),
        lambda s: materialize(Zip({"a": s}), lambda b: {"jpg": [*b["a"]["jpg"][::2]]}),
    ],
)
def test_files_stay_upright_when_their_rows_are_picked_or_copied(wrap):
    assert core.spec_of(wrap(Photos()))["jpg"].orient is True


def test_what_is_made_from_upright_files_is_not_a_file():
    made = Map(Photos(), lambda b: {"jpg": b["id"], "text": np.full(len(b["id"]), b"a", object)})
    assert made.spec == {"jpg": core.Spec(int), "text": core.Spec(object)}
