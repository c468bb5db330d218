"""A Loader's position in Orbax's checkpoints, beside the model."""

import itertools

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

from feedline.adapters import adapt
from feedline.adapters.orbax import LoaderRestore, LoaderSave
from feedline.pipeline import Loader, state_as_array
from feedline.tools.testing import Numbers

MODEL = {"w": jax.numpy.arange(3.0)}


def loader(seed=2**64 - 1):
    return Loader(Numbers(20), 3, shuffle=True, seed=seed)


@pytest.mark.parametrize("template", ["none", "values", "shapes"])
def test_the_standard_checkpointer(tmp_path, template):
    def tree(state):
        return {"model": MODEL, "data": state_as_array(state)}

    fresh = loader()
    like = tree(fresh.state_dict())
    if template == "shapes":
        like = jax.tree.map(ocp.utils.to_shape_dtype_struct, jax.device_put(like))
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "saved", tree(loader().state_dict(step=2**40)))
        checkpointer.wait_until_finished()
        restored = checkpointer.restore(tmp_path / "saved", None if template == "none" else like)
    fresh.load_state_dict(restored["data"])
    assert (fresh.step, restored["model"]["w"].tolist()) == (2**40, [0, 1, 2])
    with pytest.raises(ValueError, match="seed was"):
        loader(1).load_state_dict(restored["data"])


def test_a_manager_saves_the_position_at_the_time_of_the_call(tmp_path):
    batches = adapt(loader()).get_jax_iterator(jax.devices()[0])
    with ocp.CheckpointManager(tmp_path) as manager:
        for step, _ in enumerate(itertools.islice(batches, 5), 1):
            items = ocp.args.Composite(model=ocp.args.StandardSave(MODEL), data=LoaderSave(batches))
            manager.save(step, args=items)
    fresh = adapt(loader())
    with ocp.CheckpointManager(tmp_path) as manager:
        items = ocp.args.Composite(model=ocp.args.StandardRestore(MODEL), data=LoaderRestore(fresh))
        assert manager.restore(3, args=items)["data"] is fresh
    np.testing.assert_equal(next(fresh.get_numpy_iterator()), loader().batch_at(3))
    with ocp.CheckpointManager(tmp_path) as manager:
        assert manager.restore(4)["data"] == loader().state_dict(step=4)
