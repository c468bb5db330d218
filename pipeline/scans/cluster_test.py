"""A scan on a local Ray cluster, in a process that has no network but loopback."""

from feedline.tools.testing import python

PROGRAM = """
    from feedline.tools.testing import keep_to_loopback
    keep_to_loopback()
    import os, sys, tempfile
    import pytest, ray
    from feedline import core
    from feedline.core import batches
    from feedline.pipeline import Filter, map_in_order, materialize
    from feedline.tools.testing.documents import Documents

    os.environ["PYTHONPATH"] = os.pathsep.join([sys.argv[2], *sys.path])
    sys.path.append(sys.argv[2])
    import helper
    helper.OFFSETS.update(id=1000)

    driver = os.getpid()
    source = Filter(Documents([3, 0, 40] * 300, [100] * 9), lambda batch: batch["id"] % 7 > 0)

    def long_ones(batch):
        assert (os.getpid() == driver) == ("LOCAL" in os.environ)
        return batches.take(batch, batch["tokens"].row_lengths() > 0)

    def damaged(batch):
        if 500 in batch["id"]:
            raise core.DamagedDataError("It is cut.")
        return batch

    # Its sockets' paths must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        local = {"include_dashboard": False, "_node_ip_address": "127.0.0.1", "_temp_dir": scratch}
        ray.init(num_cpus=2, object_store_memory=100 << 20, log_to_driver=False, **local)
        on_ray = materialize(source, long_ones, path=sys.argv[1], version="1", engine="ray")
        with pytest.raises(core.DamagedDataError, match="It is cut"):
            materialize(source, damaged, engine="ray")
        intact = materialize(source, damaged, engine="ray", skip_damaged=True)
        assert materialize(source, helper.shifted, version=1, engine="ray")[0] == 1001
        assert [*map_in_order(helper.shifted, [{"id": 1}, {"id": 2}], "ray")] == [1001, 1002]
        ray.shutdown()
    os.environ["LOCAL"] = "1"
    print(on_ray.fingerprint == materialize(source, long_ones).fingerprint, len(on_ray), len(intact))
"""


def test_ray_gives_the_same_result(tmp_path):
    (tmp_path / "helper.py").write_text(
        "OFFSETS = {}\ndef shifted(batch): return batch['id'] + OFFSETS.get('id', 0)"
    )
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    printed = python(
        PROGRAM,
        tmp_path / "made",
        tmp_path,
        HOME=str(tmp_path),
        OPENBLAS_NUM_THREADS="1",
        **settings,
    )
    assert printed.splitlines()[-1] == "True 514 770"
