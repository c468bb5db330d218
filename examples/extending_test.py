"""The order and the step that the manual adds in one file each."""

import numpy as np
import pytest

from feedline.adapters import ArraySource
from feedline.examples import extending_order, extending_step
from feedline.pipeline import Loader, Process


def test_the_order_keeps_blocks_together_and_resumes():
    def loader(rows=3, **options):
        order = extending_order.BlockShuffle(rows)
        source = ArraySource(np.arange(32))
        return Loader(source, global_batch_size=32, shuffle=order, epochs=2, **options)

    first, second = loader()
    for epoch in (first, second):
        assert sorted(epoch) == [*range(32)]
        assert (np.diff(epoch[:30].reshape(10, 3)) == 1).all()
    assert first.tolist() != second.tolist()
    half = loader(process=Process(1, 2), workers=1)
    half.load_state_dict(loader().state_dict(1))
    assert [batch.tolist() for batch in half] == [second[16:].tolist()]
    with pytest.raises(ValueError, match="shuffle was 'BlockShuffle"):
        loader(4).load_state_dict(loader().state_dict())


def test_the_step_is_the_same_by_name_and_on_any_process():
    source = ArraySource({"audio": np.ones((4, 2), np.float32)})
    whole = Loader(source, 4, transform="random_gain(0.5, 2)").batch_at(0)["audio"]
    assert len({*whole[:, 0]}) == 4
    assert ((whole >= 0.5) & (whole <= 2)).all()
    half = Loader(source, 2, transform=[extending_step.random_gain(0.5, 2)], process=Process(1, 2))
    assert half.batch_at(0)["audio"].tolist() == whole[2:].tolist()
