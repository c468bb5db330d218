"""A function that holds a framework's model is known by the model's weights."""

import numpy as np
import pytest
import torch

from feedline.pipeline import materialize
from feedline.tools.testing.documents import Documents


@pytest.mark.filterwarnings("ignore:.* has the same version")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_equal_models_share_a_result_and_one_other_weight_is_seen(tmp_path, dtype):
    models = [
        torch.nn.Embedding(200, 2, _weight=torch.zeros(200, 2, dtype=dtype)) for _ in range(3)
    ]
    models[2].weight.data[100] = 1  # No sample has this row.

    def embedded(model):
        @torch.no_grad()
        def fn(batch):
            return model(torch.from_numpy(batch["id"])).float().numpy()

        return materialize(Documents([1] * 200), fn, path=tmp_path, version=1)

    first, second, third = map(embedded, models)
    assert (first.path, np.sum(third[100])) == (second.path, 2)
