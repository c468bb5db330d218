"""A local Ray cluster, in a process that has no network but loopback."""

import json

from feedline.tools.testing import python

PROGRAM = """
    from feedline.tools.testing import keep_to_loopback
    keep_to_loopback()
    import json, os, tempfile
    import numpy as np, ray
    from feedline import core
    from feedline.adapters import adapt
    from feedline.pipeline import Loader, Map
    from feedline.tools.testing import Numbers

    def with_more(batch):
        ids = batch["id"]
        ragged = core.Ragged.from_row_lengths(np.repeat(ids, ids % 3), ids % 3)
        text = core.object_array([b"%d\\0" % n for n in ids])
        return {"id": ids, "more": {"ragged": ragged, "text": text}, "pid": np.full(len(ids), os.getpid())}

    # Its sockets' paths must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        local = {"include_dashboard": False, "_node_ip_address": "127.0.0.1", "_temp_dir": scratch}
        ray.init(num_cpus=2, object_store_memory=100 << 20, log_to_driver=False, **local)
        rows = adapt(Map(Numbers(1001), with_more)).get_ray_dataset().take_all()
        assert all(list(row["more/ragged"]) == [row["id"]] * (row["id"] % 3) for row in rows)
        assert all(row["more/text"] == b"%d\\0" % row["id"] for row in rows)
        assert os.getpid() not in {row["pid"] for row in rows}
        padded = adapt(Loader(Numbers(10), 4, shuffle=True, remainder="pad")).get_ray_dataset().take_all()
        stream = adapt(np.full((2, 3), n) for n in range(3)).get_ray_dataset().take_all()
        ray.shutdown()
    found = [[int(row["id"]) for row in each] for each in (rows, padded)]
    print(json.dumps([*map(sorted, found), sorted(row["item"].tolist() for row in stream)]))
"""


def test_each_example_comes_once(tmp_path):
    printed = python(
        PROGRAM,
        HOME=str(tmp_path),
        RAY_USAGE_STATS_ENABLED="0",
        OPENBLAS_NUM_THREADS="1",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    )
    source, padded, stream = json.loads(printed.splitlines()[-1])
    assert (source, padded) == (list(range(1001)), list(range(10)))
    assert stream == [[n // 2] * 3 for n in range(6)]
